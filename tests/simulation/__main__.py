"""Run the simulated shop, seed after seed, and print what happened. See docs/simulation.md."""

import argparse
import asyncio
import itertools
import logging
import random
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.simulation import report
from tests.simulation.databases import PostgreSQL, SQLite
from tests.simulation.plan import Plan
from tests.simulation.shop import sabotage
from tests.simulation.simulation import simulate
from tests.support.servers import PostgresServer


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python dev.py simulate", description=__doc__)
    parser.add_argument("--minutes", type=float, help="start new seeds for this long (1, or one seed with --seed)")
    parser.add_argument("--seed", type=int, help="the first seed (random)")
    parser.add_argument("--db", choices=["sqlite", "postgres"], help="only this back end (each in turn)")
    parser.add_argument("--without", choices=sabotage.SAFEGUARDS, help="remove a safeguard, and expect a finding")
    parser.add_argument("--leave-out", nargs="+", default=[], metavar="ROW", help="rows of the tables")
    parser.add_argument("--history", action="store_true", help="print all that happens")
    options = parser.parse_args()
    if options.minutes is None:
        options.minutes = 1 if options.seed is None else 0
    if options.seed is None:
        options.seed = random.randrange(1_000_000)
    try:
        Plan(options.seed, options.leave_out)
        if options.without:
            sabotage.find(options.without)
    except (ValueError, LookupError) as error:
        parser.error(str(error))
    return options


def run_seed(seed, postgres, options):
    """Simulate and print one seed, on SQLite if `postgres` is None. The files of a seed with findings are kept."""
    folder = Path(tempfile.mkdtemp(prefix=f"surefoot-seed-{seed}-"))
    database = PostgreSQL(postgres) if postgres else SQLite(folder)
    outcome = asyncio.run(simulate(Plan(seed, options.leave_out), database, folder, options.without))
    if options.history:
        print(report.lines(outcome.history))
    print(f"seed {seed} on {database.name}: {report.counts([outcome])}", flush=True)
    if outcome.findings:
        print(report.failure(outcome, seed, database.name, options.leave_out, options.without))
        print(f"The processes' log is in {folder}.\n", flush=True)
    else:
        shutil.rmtree(folder)
    return outcome


def main():
    options = parse_arguments()
    logging.disable()  # The gateway would log each client that is killed.
    outcomes = []
    with ExitStack() as stack:
        servers = [] if options.db == "postgres" else [None]
        if options.db != "sqlite":
            servers.append(stack.enter_context(PostgresServer(for_tests=True)))
        began = time.monotonic()
        for seed, server in zip(itertools.count(options.seed), itertools.cycle(servers)):
            outcomes.append(run_seed(seed, server, options))
            has_shown_fault = options.without and outcomes[-1].findings
            if has_shown_fault or time.monotonic() - began >= options.minutes * 60:
                break
    print(f"\nSeeds {options.seed} to {seed}, in {time.monotonic() - began:.0f} seconds: {report.totals(outcomes)}")
    broken = {finding.rule for outcome in outcomes for finding in outcome.findings}
    if not options.without:
        sys.exit(1 if broken else 0)
    if not broken.intersection(sabotage.SAFEGUARDS[options.without].breaks):
        sys.exit(f"The lack of the safeguard {options.without} was NOT found.")
    print(f"The lack of the safeguard {options.without} was found.")


if __name__ == "__main__":
    main()
