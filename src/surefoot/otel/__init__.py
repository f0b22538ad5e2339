"""OpenTelemetry spans and metrics, by the GenAI semantic conventions."""

from typing import TYPE_CHECKING

from surefoot.config import check_flag
from surefoot.errors import UsageError, missing_extra
from surefoot.kernel import tracing
from surefoot.otel import metrics, spans

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument", "uninstrument"]


def instrument(
    tracer_provider: "TracerProvider | None" = None,
    include_content: bool = False,
    *,
    meter_provider: "MeterProvider | None" = None,
) -> None:
    """Trace and measure every run in this process. A later call replaces this one.

    Args:
        tracer_provider: Where spans go. By default, to the global provider.
        include_content: Whether spans also carry messages, tool arguments and results, masked as in the journal.
        meter_provider: Where metrics go. By default, to the global provider.

    Raises:
        UsageError: An argument is wrong, or the extra `otel` is not installed.
    """
    try:
        from opentelemetry import trace
    except ImportError:
        raise missing_extra("otel", "Tracing") from None
    if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
        raise UsageError(f"tracer_provider must be an OpenTelemetry TracerProvider, not {tracer_provider!r:.80}.")
    if meter_provider is not None and not hasattr(meter_provider, "get_meter"):
        raise UsageError(f"meter_provider must be an OpenTelemetry MeterProvider, not {meter_provider!r:.80}.")
    check_flag(include_content, "include_content")
    tracing.tracer = spans.tracer_for(trace.get_tracer("surefoot", tracer_provider=tracer_provider), include_content)
    tracing.observer_for = metrics.start(meter_provider)


def uninstrument() -> None:
    """Start no more spans, and measure no more runs. The spans that are open still end."""
    tracing.tracer = None
    tracing.observer_for = None
    metrics.stop()
