"""Small steps that the tests share."""

from surefoot.skills import Skill, StepResult, lm


def user(text):
    return [{"role": "user", "content": text}]


def gives(name, value=None, **fields):
    return Skill(name, lambda ctx: StepResult(name if value is None else value, **fields))


def asks(name, model, system_prompt="", **options):
    @lm(model, system_prompt=system_prompt)
    def step(ctx, call):
        return StepResult(call(messages=user(f"{name}: {ctx.entry}"), **options))

    return Skill(name, step)


def awaits(name, model):
    @lm(model)
    async def step(ctx, call):
        return StepResult(await call(messages=user(f"{name}: {ctx.entry}")))

    return Skill(name, step)


def effect(name, done):
    def step(ctx):
        done.append(name)
        return StepResult(f"did {name}")

    return Skill(name, step, record=True)


def chain(*steps):
    return Skill("chain", steps=list(steps))


def echo(messages, info):
    return messages[-1]["content"]
