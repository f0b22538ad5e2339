"""The strict provider as today's hosted services behave: the rules of their current models, and their real prices.

    with Hosted(brain, default_tier="priority") as provider:
        agent = Agent("a", llm=provider.named("openai/gpt-6-sol"), cost_budget=0.5)

A model with a name that ends in `-next` stands for one that the client has never heard of. It follows the strictest
rules of its protocol. Options beside those of Provider:

    default_tier   The account's service tier, for a request that names none. With `only_tier`, for all requests.
    surcharge      What the account's region multiplies the price by. Anthropic's replies then say "us".
    hosts          OpenRouter's hosts in the order that it prefers, each as a multiple of the listed price.
    per_minute     Groq's limit of tokens a minute, against which the cap counts.
    ending         A function of the Request that gives the reply's stop reason, or None.
"""

import hashlib
import json
import re
from fractions import Fraction

import genai_prices

from tests.support.provider import KEY, MEDIA_TOKENS, Provider
from tests.support.provider_rules import Refused, require

NEEDS_RESPONSES = (
    "Function tools with reasoning_effort are not supported for {} in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
REBOUND = (
    "messages.{}.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
)
FULL_SIZE_IMAGE = 36_000
OCR_FEE = Fraction(2, 1000)


def is_(request, pattern):
    return re.search(f"{pattern}|-next$", request.model)


class Hosted(Provider):
    def __init__(self, *brain, default_tier="default", surcharge=1, hosts=(1,), per_minute=None, **options):
        self.ending, self.only_tier = options.pop("ending", lambda request: None), options.pop("only_tier", False)
        super().__init__(*brain, thinking=True, **options)
        self.default_tier, self.surcharge, self.per_minute = default_tier, Fraction(str(surcharge)), per_minute
        self.hosts, self.vendor, self._bound = [Fraction(str(host)) for host in hosts], None, {}

    def named(self, id, **options):
        """A Model with no price of its own, unless the name is an unknown one."""
        from surefoot import Model, Price

        self.vendor = id.partition("/")[0].removesuffix("-responses")
        url = self.url if self.vendor in ("anthropic", "gemini", "azure") else f"{self.url}/v1"
        price = Price(*self.price) if id.endswith("-next") else None
        return Model(id, **{"base_url": url, "api_key": KEY, "price": price} | options)

    def _admit(self, request):
        prompt = super()._admit(request)
        {"anthropic": self._check_claude, "gemini": check_gemini}.get(request.protocol, check_openai)(request)
        asked = sum(tokens for _, tokens in prompt) + request.cap
        if self.per_minute and asked > self.per_minute:
            message = f"Request too large on tokens per minute (TPM): Limit {self.per_minute}, Requested {asked}."
            raise Refused(message, 413, "rate_limit_exceeded")
        if self.vendor == "openrouter" and not self._host(request):
            raise Refused("No endpoints found that satisfy the max price for this request", 404)
        if re.match(r"gpt-(5\.6|6)", request.model):
            body = json.dumps(request.body)
            images = len(re.findall(r'"type": "(?:image_url|input_image)"', body)) - body.count('"detail": "high"')
            prompt.append(("", images * (FULL_SIZE_IMAGE - MEDIA_TOKENS)))
        return prompt

    def _check_claude(self, request):
        body = request.body
        if is_(request, "(opus|sonnet)-5-[56]|fable"):
            forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
            require(not forced, 'tool_choice: type "tool" and "any" are not supported for this model.')
            thinking = body.get("thinking", {}).get("type")
            if "sonnet" in request.model and "5-6" not in request.model:
                require(thinking != "disabled", '"thinking.type.disabled" is not supported. Use "between_tools".')
            else:
                off = thinking in ("disabled", "between_tools")
                require(not off, f'"thinking.type.{thinking}" is not supported for this model.')
        for index, message in enumerate(body["messages"] if is_(request, "5-[56]|fable") else ()):
            for block in message["content"]:
                if block["type"] == "thinking":
                    require(self._bound[block["signature"]] == prefix(body, index), REBOUND.format(index))

    def _think(self, request):
        if request.protocol == "anthropic":
            self._signed_calls.clear()  # A block that can go stale may be left out.
        answer, delay = super()._think(request)
        if request.protocol == "anthropic":
            self._signed_calls.clear()
            self._bound[answer.signature] = prefix(request.body, len(request.body["messages"]))
        answer.reason = self.ending(request) or ""
        return answer, delay

    def _listed(self, request, usage, **context):
        vendor = {"gemini": "google"}.get(self.vendor, self.vendor)
        counts = genai_prices.Usage(**usage)
        return Fraction(
            genai_prices.calc_price(counts, request.model, provider_id=vendor, price_context=context).total_price
        )

    def _host(self, request):
        most = request.body.get("provider", {}).get("max_price", {}).get("completion")
        listed = self._listed(request, {"input_tokens": 0, "output_tokens": 10**6})
        return next((host for host in self.hosts if most is None or host * listed <= Fraction(str(most))), None)

    def _charge(self, request, prompt, answer):
        super()._charge(request, prompt, answer)
        if request.model.endswith("-next"):
            return
        usage = {"input_tokens": answer.input, "output_tokens": answer.output}
        usage |= {"cache_read_tokens": answer.cached, "cache_write_tokens": answer.written}
        tier = request.body.get("service_tier", "auto")
        tier = self.default_tier if tier == "auto" or self.only_tier else tier
        if self.vendor in ("openai", "azure"):
            answer.more["service_tier"] = tier
        if "image" in request.model:
            usage["output_image_tokens"] = drawn = answer.output - answer.reasoning
            answer.more_usage["candidatesTokensDetails"] = [{"modality": "IMAGE", "tokenCount": drawn}]
        long_writes = 0
        if request.body.get("prompt_cache_options", {}).get("ttl") == "12h":
            usage["input_tokens"] -= usage.pop("cache_write_tokens")
            long_writes = 2 * self._listed(request, {"input_tokens": answer.written, "output_tokens": 0})
            details = {"cached_tokens": answer.cached, "cache_write_tokens": answer.written}
            details["cache_write_tokens_details"] = {"ttl_12h_tokens": answer.written, "ttl_30m_tokens": 0}
            answer.more_usage["input_tokens_details"] = details
        request.cost = (self._listed(request, usage, service_tier=tier) + long_writes) * self.surcharge
        if self.vendor == "anthropic":
            answer.more_usage["inference_geo"] = "us" if self.surcharge > 1 else "global"
        if self.vendor == "openrouter":
            request.cost = request.cost * self._host(request) + OCR_FEE * json.dumps(request.body).count('"file_data"')
            answer.more_usage |= {"cost": float(request.cost), "is_byok": False}


def prefix(body, length):
    """All that a thinking block is bound to."""
    tools = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    before = json.dumps([body.get("system"), tools, body["messages"][:length]])
    return hashlib.sha256(re.sub(r', "cache_control": {.*?}', "", before).encode()).digest()


def check_openai(request):
    effort = request.body.get("reasoning_effort") or request.body.get("reasoning", {}).get("effort")
    if is_(request, r"gpt-6-astra|gpt-6\.2"):
        message = f"Unsupported value: 'reasoning_effort' does not support '{effort}' with this model."
        require(effort not in ("none", "minimal"), message)
    reasons = effort != "none" and (is_(request, r"^gpt-(5\.6|6)") or (effort and request.model.startswith("gpt-5.4")))
    require(request.protocol != "chat" or not (request.specs and reasons), NEEDS_RESPONSES.format(request.model))


def check_gemini(request):
    config = request.body["generationConfig"].get("thinkingConfig", {})
    level = config.get("thinkingLevel")
    if is_(request, r"gemini-4|3\.1-pro"):
        require(config.get("thinkingBudget") != 0, "Budget 0 is invalid. This model only works in thinking mode.")
        require(level != "MINIMAL", "Thinking level MINIMAL is not supported for this model.")
    require(level != "XHIGH" or is_(request, "hydrogen|neon"), "Thinking level XHIGH is not supported for this model.")
