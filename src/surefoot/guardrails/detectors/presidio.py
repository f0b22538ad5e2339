"""A detector of people's names, by Presidio on a spaCy model."""

from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

from surefoot.errors import UsageError, missing_extra
from surefoot.guardrails.text import Span, regex, scan

_LONGEST = 20_000  # spaCy's memory grows with the text, and it refuses more than a million characters.
_NAME = r"[^\W\d_][^\W\d_]*+(?:[ .'’-]{1,2}[^\W\d_]++)*+"


class PresidioNames:
    """A detector of people's names, for `PIIGuard(detectors=[...])`.

    `model` is an installed spaCy model's name, or its folder. It is loaded at the first text. Nothing is downloaded,
    and nothing leaves the process. Raises UsageError if the model or the extra `presidio` is missing.
    """

    def __init__(self, model: str | Path = "en_core_web_sm") -> None:
        if not find_spec("presidio_analyzer"):
            raise missing_extra("presidio", "PresidioNames")
        self.model = str(model)
        is_package = self.model.isidentifier() and find_spec(self.model)
        if not is_package and not Path(self.model, "config.cfg").is_file():
            raise UsageError(
                f"There is no spaCy model {self.model!r}. Install one, as with "
                "`python -m spacy download en_core_web_sm`, or give the folder that holds its config.cfg."
            )
        self._lock = Lock()  # Runs call from several threads, and one copy of the model serves them all.
        self._loaded: tuple[Any, Any, str] | None = None

    def __call__(self, text: str) -> list[Span]:
        return scan(self._names, text)

    def __deepcopy__(self, memo: object) -> "PresidioNames":
        return self

    def _names(self, text: str) -> list[Span]:
        # The model was trained on prose. In JSON it takes quotes and brackets for parts of a name, or finds none.
        prose = regex(r"\[[A-Z][A-Z0-9_]*_\w{2,64}\]|[\"{}\[\]\\<>|*]").sub(lambda m: " " * len(m[0]), text)
        spans: list[Span] = []
        for part in regex(rf"(?s).{{1,{_LONGEST}}}(?:\Z|[\n,.])|.{{1,{_LONGEST}}}").finditer(prose):
            for start, end in self._people(part[0]) if regex(r"[^\W\d_]{2}").search(part[0]) else ():
                found = regex(r"(?<![\w@])" + _NAME + r"(?![\w@])").finditer(
                    prose, part.start() + start, part.start() + end
                )
                spans += [(name.start(), name.end() - 2 * name[0].endswith(("'s", "’s")), "name") for name in found]
        return spans

    def _people(self, text: str) -> list[tuple[int, int]]:
        with self._lock:
            self._loaded = self._loaded or self._load()
            engine, recognizer, language = self._loaded
            results = recognizer.analyze(text, ["PERSON"], engine.process_text(text, language))
        return sorted((result.start, result.end) for result in results)

    def _load(self) -> tuple[Any, Any, str]:
        """Only the recogniser of names: Presidio's whole analyser would fetch a list of domains."""
        import spacy
        from presidio_analyzer.nlp_engine import SpacyNlpEngine
        from presidio_analyzer.predefined_recognizers import SpacyRecognizer

        nlp = spacy.load(self.model, exclude=["parser", "senter", "tagger", "attribute_ruler", "lemmatizer"])
        language = nlp.lang or "en"
        engine: Any = SpacyNlpEngine([{"lang_code": language, "model_name": self.model}])
        engine.nlp = {language: nlp}  # Its own `load` would download a model that it does not find.
        return engine, SpacyRecognizer(supported_language=language, supported_entities=["PERSON"]), language
