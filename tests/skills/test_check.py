import functools

import pytest

from surefoot import Agent
from surefoot.skills import Skill, check_skill, lm, parallel, retry
from tests.skills.steps import chain, gives

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def undeclared(step, *keys):
    return [f"{step!r} references undeclared trace key {key!r}" for key in keys]


def test_typos_and_forward_references_are_found_whatever_the_context_is_called():
    async def reads(state):
        return state.trace["first"], state.trace["frist"], state.trace.get("last", 0), state.trace[state.entry]

    skill = chain(chain(gives("first")), Skill("reads", reads), gives("last"))
    assert check_skill(skill) == undeclared("reads", "frist", "last")


def test_other_objects_traces_are_ignored():
    def reads(ctx, other=None):
        def inner(ctx):
            return ctx.trace["its own"]

        def closure():
            return ctx.trace["ours"]

        return other.trace["theirs"], ctx.entry.trace.get("theirs")

    assert check_skill(Skill("reads", reads)) == undeclared("reads", "ours")


def test_an_orchestrators_children_and_each_parallel_branch_have_their_own_trace():
    reads = Skill("reads", lambda ctx: (ctx.trace["outer"], ctx.trace["sibling"]))
    children = [gives("sibling"), reads]
    assert check_skill(chain(gives("outer"), retry("r", children, until=bool))) == undeclared("reads", "outer")
    assert check_skill(parallel("p", children)) == undeclared("reads", "outer", "sibling")
    assert check_skill(chain(retry("outer", children[:1], until=bool), reads)) == undeclared("reads", "sibling")


def test_it_sees_through_decorators_partials_methods_and_lambdas_on_one_line():
    class Reader:
        def __call__(self, ctx):
            return ctx.trace["a"]

        def method(self, c):
            return c.trace["b"]

    @lm("openai/gpt-4o-mini")
    def asks(c, call):
        return c.trace["c"]

    def bound(other, c):
        return other.trace["x"], c.trace["d"]

    fns = [Reader(), Reader().method, asks, functools.partial(bound, 1)]
    fns += [lambda c: c.trace["e"], lambda c: c.trace["f"], (lambda: lambda c: c.trace["g"])()]
    for fn, key in zip(fns, "abcdefg", strict=True):
        assert check_skill(Skill("s", fn)) == undeclared("s", key)


def test_duplicate_names_are_findings():
    skill = chain(gives("a"), gives("a"), retry("r", [gives("a"), gives("b"), gives("b")], until=bool))
    assert check_skill(skill) == ["duplicate step name 'a'", "duplicate step name 'b'"]


def test_a_sound_skill_has_no_findings_and_no_warnings():
    assert check_skill(chain(Agent("helper").as_skill(), parallel("p", [gives("helper")]))) == []


@pytest.mark.parametrize(
    ("skill", "warning"),
    [
        (Skill("s", lambda ctx, steps: None), r"must take \(ctx\)"),
        (Skill("s", lambda ctx: None, [gives("a")]), r"must take \(ctx, steps\)"),
        (Skill("s", lm(print)(lambda ctx: None)), r"must take \(ctx, call\)"),
        (Skill("s", eval("lambda ctx: ctx.trace['x']")), "source .* is not available"),
        (Skill("s", print), "source .* is not available"),
    ],
)
def test_what_cannot_be_checked_is_a_warning_and_no_finding(skill, warning):
    with pytest.warns(UserWarning, match=warning):
        assert check_skill(skill) == []
