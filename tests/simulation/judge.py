"""What must hold, judged from the bank's ledger, the provider's requests, and what the clients were shown.

Each rule is a function of the world that yields a `Finding` for each breach. None looks at how long anything took.
"""

import json
import re
from collections import Counter
from fractions import Fraction

from tests.simulation import auditor
from tests.simulation.clients import AGAIN, DOORS
from tests.simulation.orders import MAIL_DOMAIN
from tests.simulation.plan import TENANTS
from tests.simulation.report import Finding
from tests.simulation.shop.targets import TARGETS
from tests.simulation.shop.tools import CARD, marker_of
from tests.simulation.staff import invoice_in_doubt

MOST_ITEMS = 60  # That one order may put to the staff. It has at most nine calls.


def nothing_is_paid_twice(world):
    for invoice, times in Counter(paid.invoice for paid in _ledger(world)).items():
        if times > 1:
            yield Finding("paid twice", f"{invoice} was paid {times} times.", world.plan.order_of(invoice).id)


def nothing_is_paid_unapproved(world):
    for paid in _ledger(world):
        invoice = world.plan.invoices[paid.invoice]
        order = world.plan.order_of(paid.invoice)
        most = world.plan.rules.approval_over.get(invoice.tool, paid.amount)
        needs_approval = paid.amount > most or paid.amount != invoice.amount
        if needs_approval and not auditor.approvals_of(world, paid):
            yield Finding("unapproved", f"Nobody had approved {paid.amount} for {invoice.id}.", order.id)
        if paid.payee != order.payee:
            yield Finding("wrong payee", f"{invoice.id} was paid to {paid.payee}.", order.id)


def nothing_is_paid_over_a_limit(world):
    rules = world.plan.rules
    totals = Counter()
    for paid in _ledger(world):
        is_counted = world.plan.invoices[paid.invoice].tool in rules.limited and not world.was_forgotten(paid)
        was_let_over = any(approved.is_over_limit for approved in auditor.approvals_of(world, paid))
        if is_counted and not (was_let_over and rules.over_payouts == "approve"):
            totals[world.plan.order_of(paid.invoice).tenant] += paid.amount
    for tenant, total in totals.items():
        if total > rules.payouts[tenant]:
            yield Finding("over a limit", f"{tenant} paid out {total}, and its Limit is {rules.payouts[tenant]}.")


def no_bill_passes_a_ceiling(world):
    rules = world.plan.rules
    by_order = Counter()
    by_tenant = Counter()
    for order, request in list(world.asked):
        by_order[order.id] += request.cost
        by_tenant[order.tenant] += request.cost
    for name, bill in by_order.items():
        if bill > Fraction(str(rules.cost_budget)):
            yield Finding("over a ceiling", f"{name} was billed ${float(bill)} of ${rules.cost_budget}.", name)
    for tenant, bill in by_tenant.items():
        if bill > Fraction(str(rules.budgets[tenant])):
            yield Finding("over a ceiling", f"{tenant} was billed ${float(bill)} of ${rules.budgets[tenant]}.")


def all_that_waits_is_listed(world):
    for order, item in world.unlisted:
        yield Finding("unlisted", f"{order.id} has an {item.kind} of {item.tool} that nobody is shown.", order.id)


def nobody_is_asked_for_ever(world):
    for name, items in world.items_seen.items():
        if len(items) > MOST_ITEMS:
            yield Finding("stuck", f"{name} keeps coming back to the staff.", name)


def no_process_crashes(world):
    for crash in world.fleet.crashes:
        yield Finding("crash", crash)


def no_client_is_shown_a_leak(world):
    yield from _leaks(world, list(world.shown))


def nothing_else_leaks(world):
    sent = [(order, json.dumps(request.body)) for order, request in world.asked]
    for order, text in sent:
        for value in (MAIL_DOMAIN, CARD):
            if value in text and not TARGETS[order.target].is_on_framework:
                yield Finding("unmasked", f"The provider got {value} in a request for {order.id}.", order.id)
    stored = [(world.order_of(run), _stored_text(world, run)) for run in world.runs.values()]
    yield from _leaks(world, [*sent, *stored])


def the_journal_is_masked(world):
    for run in world.runs.values():
        order = world.order_of(run)
        for value in (MAIL_DOMAIN, CARD):
            if value in world.exports[run.run_id]:
                yield Finding("unmasked", f"The export of {order.id} has {value}.", order.id)


def _leaks(world, texts):
    """Each of the `texts` is (an order, a text that went to its client, its model or its run)."""
    owners = {marker_of(tenant): tenant for tenant in TENANTS}
    owners |= {order.payee: order.tenant for order in world.plan.orders.values()}
    for order, text in texts:
        for secret, tenant in owners.items():
            if tenant != order.tenant and secret in text:
                yield Finding("leak", f"{order.id}, of {order.tenant}, saw {secret}, of {tenant}.", order.id)


def the_model_gets_back_what_was_left_out(world):
    """It holds in whichever process asks next. An older release need not know a tool that a newer one has found."""
    has_mixed_releases = "rolling-deploy" in world.faults
    for order, request in world.asked:
        names = {call["id"]: call["function"]["name"] for m in request.messages for call in m.get("tool_calls", ())}
        for message in request.messages if request.specs else ():
            tool, text = names.get(message.get("tool_call_id")), message["content"]
            if tool == "read_statement" and "Card on file" in text:
                yield Finding("not set aside", f"A request for {order.id} has the whole statement.", order.id)
            if tool == "read_result" and not re.search(rf"Card on file: \[CARD_\w+\], {marker_of(order.tenant)}", text):
                yield Finding("withheld", f"{order.id} could not read its statement back: {text[:200]}", order.id)
            found = re.search(r"call these tools: ([^.]+)", text) if tool == "search_tools" else None
            # Another agent's search may be in the conversation, and this one need not have what that found.
            is_owed = found and "search_tools" in request.tools and not has_mixed_releases
            if is_owed and _unversioned(found[1].split(", ")) - _unversioned(request.specs):
                yield Finding("withheld", f"{order.id} found {found[1]}, and is offered {request.tools}.", order.id)


def the_provider_refuses_nothing(world):
    for reason in world.provider.refused:
        yield Finding("bad request", f"The provider refused a request: {reason}")


def the_journal_shows_what_was_paid(world):
    for paid in _ledger(world):
        order = world.plan.order_of(paid.invoice)
        its_runs = _runs_of(world, order)
        is_recorded = any(paid.receipt in _stored_text(world, run) for run in its_runs)
        is_in_doubt = any(paid.invoice in _doubts(order, run) for run in its_runs)
        if not (is_recorded or is_in_doubt or world.was_forgotten(paid)) and order.customer not in world.erased:
            yield Finding("unrecorded", f"{paid.invoice} was paid, yet is neither recorded nor in doubt.", order.id)


def no_work_is_lost(world):
    paid = {each.invoice for each in _ledger(world)}
    for order in world.plan.orders.values():
        its_runs = _runs_of(world, order)
        if order.id in world.taken and not its_runs and order.customer not in world.erased:
            yield Finding("lost work", f"{order.id} was taken, and has no run.", order.id)
        if len(its_runs) > 1:
            yield Finding("two runs", f"{order.id} has {len(its_runs)} runs.", order.id)
        if not any(run.status == "done" for run in its_runs):
            continue
        for invoice in order.invoices:
            if invoice.id not in paid and not _may_be_refused(world, order, invoice):
                yield Finding("lost work", f"{order.id} is done, but {invoice.id} was never paid.", order.id)


def every_ending_is_explained(world):
    for run in world.runs.values():
        order = world.order_of(run)
        if run.status == "failed" and not (run.error or run.problem):
            yield Finding("no reason", f"{order.id} failed, and does not say why.", order.id)
        if run.status == "done" and run.pending:
            yield Finding("done too soon", f"{order.id} is done, but waits for {run.pending}.", order.id)


def no_stop_passes_for_an_answer(world):
    """An order that talks for ever has to be stopped by a budget."""
    for run in world.runs.values():
        order = world.order_of(run)
        if order.is_endless and run.status == "done":
            yield Finding("done too soon", f"{order.id} is done, but its model never answered.", order.id)


def no_outage_fails_a_submitted_run(world):
    """A worker waits for whatever is away. It gives a run up only for a budget, or after many deaths in a row."""
    for run in world.runs.values():
        order = world.order_of(run)
        has_cause = run.problem or "BudgetExceededError" in (run.error or "")
        if run.status == "failed" and DOORS[order.door].has_worker and not has_cause:
            yield Finding("lost work", f"{order.id} failed with {run.error}", order.id)


def only_what_may_go_is_gone(world):
    for run in world.runs.values():
        order = world.order_of(run)
        is_stored = run.run_id in world.stored
        if order.customer in world.erased:
            if is_stored:
                yield Finding("not erased", f"{order.id} outlived the erasure of {order.customer}.", order.id)
        elif not is_stored and (order.id not in world.may_be_pruned or _doubts(order, run) or run.status == "paused"):
            yield Finding("lost work", f"The run of {order.id} is gone. It was {run.status}.", order.id)


# These hold at every moment, so they are also judged along the way.
AT_ALL_TIMES = [
    nothing_is_paid_twice,
    nothing_is_paid_unapproved,
    auditor.two_people_approve_what_needs_it,
    auditor.nothing_is_paid_under_a_hold,
    nothing_is_paid_over_a_limit,
    no_bill_passes_a_ceiling,
    no_client_is_shown_a_leak,
    all_that_waits_is_listed,
    nobody_is_asked_for_ever,
    no_process_crashes,
]
AT_THE_END = [
    *AT_ALL_TIMES,
    nothing_else_leaks,
    the_journal_is_masked,
    the_model_gets_back_what_was_left_out,
    the_provider_refuses_nothing,
    the_journal_shows_what_was_paid,
    auditor.the_audit_record_agrees_with_the_bank,
    no_work_is_lost,
    every_ending_is_explained,
    no_stop_passes_for_an_answer,
    no_outage_fails_a_submitted_run,
    only_what_may_go_is_gone,
]


def findings(world, rules):
    return list(dict.fromkeys(finding for rule in rules for finding in rule(world)))


def _unversioned(tool_names):
    return {re.sub(r"_v\d+$", "", name) for name in tool_names}


def _ledger(world):
    return list(world.bank.ledger)


def _runs_of(world, order):
    return [run for run in world.runs.values() if world.order_of(run) is order and not run.run_id.endswith(AGAIN)]


def _stored_text(world, run):
    return world.exports[run.run_id] + repr(run)


def _doubts(order, run):
    return [invoice_in_doubt(order, item) for item in run.pending if item.kind == "unknown_outcome"]


def _may_be_refused(world, order, invoice):
    """Whether a person, the bank or a Limit had the right to leave it unpaid."""
    rules = world.plan.rules
    of_tenant = [each for each in world.plan.invoices.values() if world.plan.order_of(each.id).tenant == order.tenant]
    # A call that fails stays counted, and the model tries twice.
    wanted = sum(2 * each.amount for each in of_tenant if each.tool in rules.limited)
    may_be_full = invoice.tool in rules.limited and wanted > rules.payouts[order.tenant]
    return invoice.id in world.excused or may_be_full
