"""What is imported once, before the shop's processes are forked. It makes a restart after a kill cheap."""

import importlib
import pkgutil

import surefoot

LIBRARIES = ["aiohttp.web", "httpcore", "mcp", "phonenumbers", "psutil", "psycopg", "uvicorn.protocols.http.auto"]
UNUSED = {"__main__", "adapters", "anyllm", "cli", "evals", "fleet", "local", "otel", "presidio", "temporal", "viewer"}


def import_all(package):
    for module in pkgutil.iter_modules(package.__path__):
        if module.name not in UNUSED:
            imported = importlib.import_module(f"{package.__name__}.{module.name}")
            if module.ispkg:
                import_all(imported)


import_all(surefoot)
for name in [*LIBRARIES, "tests.simulation.shop.targets"]:
    importlib.import_module(name)
