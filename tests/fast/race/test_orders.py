"""What holds and the search decide without a kernel."""

import ast

import pytest

from kpatch_lab.probe.cpu_state import KernelTask, StackEntry
from kpatch_lab.race import search as searching
from kpatch_lab.race.forcing import Forcing, Passage
from kpatch_lab.race.search import RaceSearch
from kpatch_lab.race.sources import Definition
from kpatch_lab.race.suspects import entry_of, likeliest_first, other_sides, places_in
from kpatch_lab.race.table import two_columns
from kpatch_lab.race.waiting import standstill
from kpatch_lab.race.written_check import race_check
from kpatch_lab.source.c.statements import CFile
from kpatch_lab.verdict.races import Order, Place, Race

TEXT = """
static int take(struct pond *pond)
{
	int *frog;

	lock(&pond->lock);
	frog = pond->frog;
	unlock(&pond->lock);
	use(frog,
		"a \\"frog\\"");
	lock(&pond->lock);
	return 0;
}

static void drop(struct pond *pond)
{
	kfree(pond->frog);
}

static void other(struct lake *lake)
{
	lake->fish++;
}
"""
FILE = CFile(TEXT)
TAKE, DROP, OTHER = (Definition("pond.c", FILE, function) for function in FILE.functions)
USE = 'use(frog, "a \\"frog\\"");'


class Sources:
    def definitions_in(self, path):
        return [TAKE, DROP, OTHER]

    def named(self, name):
        return [own for own in self.definitions_in("") if own.function.name == name]


@pytest.mark.parametrize(
    ("text", "count"),
    [("frog=pond -> frog", 1), ("lock(", 2), ("pond->lock", 3), ("fro", 0), ('"a \\"frog\\""', 1)],
)
def test_a_statement_is_found_by_its_tokens(text, count):
    assert len(TAKE.matching(text)) == count


def test_each_place_of_a_search_names_one_statement():
    places = [(*place.statement, place.nth) for place in places_in(TAKE)]

    assert places == [
        ("lock(&pond->lock);", 1),
        ("frog = pond->frog;", 0),
        ("unlock(&pond->lock);", 0),
        (USE, 0),
        ("lock(&pond->lock);", 2),
    ]
    assert likeliest_first([TAKE])[0][1].statement == (USE,)


def test_the_other_side_shares_a_member():
    assert other_sides(Sources(), TAKE, [TAKE]) == [DROP]


def task(pid, state, *stack):
    entries = tuple(StackEntry(name, 0, False) for name in stack)
    return KernelTask(pid, pid, "x", state, False, True, False, 0, 0, 0, entries)


@pytest.mark.parametrize(
    ("tasks", "stack"),
    [
        ([task(2, "D", "__mutex_lock"), task(3, "S", "do_wait")], ("__mutex_lock",)),
        ([task(2, "R", "queued_spin_lock_slowpath")], ("queued_spin_lock_slowpath",)),
        ([task(2, "S", "futex_wait"), task(9, "R")], ()),
        ([task(2, "S", "pipe_read")], None),
        ([task(2, "R", "mutex_lock")], None),
        ([task(2, "D", "msleep")], None),
        ([task(2, "D", "__mutex_lock"), task(3, "S", "do_nanosleep")], None),
    ],
)
def test_only_what_cannot_go_on_by_itself_stands_still(tasks, stack):
    found = standstill(tasks, held=[9])

    assert (found and found.stack) == stack


def searched(fails, budget=60):
    def workload(forcing):
        forcing.passages += [Passage(2, entry_of(own)) for own in (TAKE, DROP)]
        if forcing.order is None:
            return []
        forcing.held, forcing.late = 2, entry_of(DROP)
        return ["crash"] * fails(forcing.order)

    return RaceSearch(Sources(), workload, budget).run(["take"], "a kernel")


def test_a_search_reports_only_what_repeats():
    assert searched(lambda order: order.held.nth == 2).race.order.held.nth == 2
    assert not searched(lambda order: False).doubt

    by_chance = iter([True])
    search = searched(lambda order: next(by_chance, False))
    assert (search.race, "no fixed order" in search.doubt) == (None, True)
    assert (search.is_unfinished, searched(lambda order: False).is_unfinished) == (True, False)


def test_a_search_that_runs_out_of_time_says_so(monkeypatch):
    monkeypatch.setattr(searching.time, "monotonic", iter(range(1000)).__next__)

    assert "untried" in searched(lambda order: False, budget=2).doubt


def test_the_table_and_the_check_have_the_order():
    first, *_, held, _ = places_in(TAKE)
    forcing = Forcing(None, Order(held=held, late=(Place(function="drop"),)))
    forcing.passages = [Passage(2, first), Passage(2, held), Passage(3, *places_in(DROP))]
    forcing.held, forcing.during = 2, slice(2, 3)
    table = two_columns(forcing, "crash")

    assert [(line.strip(), line.startswith(" " * 20)) for line in table.splitlines()[2:]] == [
        ("take()", False),
        ("lock(&pond->lock);", False),
        ("drop()", True),
        ("kfree(pond->frog);", True),
        (USE, False),
        ("=> crash", False),
    ]
    check = race_check(Race(title="crash", order=forcing.order, table=table), [], "'x'", True)
    assert USE in [getattr(node, "value", None) for node in ast.walk(ast.parse(check))]


def test_no_crash_of_a_search_is_dropped():
    def workload(forcing):
        forcing.passages += [Passage(2, entry_of(own)) for own in (TAKE, DROP)]
        if not (forcing.order and forcing.order.late):
            return []
        forcing.too_early = forcing.order.late[0]
        return ["crash"]

    assert "crash" in RaceSearch(Sources(), workload, 60).run(["take"], "a kernel").doubt
