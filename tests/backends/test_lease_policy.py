"""The lease decisions of the private server, without a server."""

from collections import Counter
from itertools import count
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.backends.label_studio.server_app.lease_policy import MAX_CANDIDATES, LeasePolicy, TaskState
from hjd_al.backends.label_studio.server_app.policy import Policy

MEMBER_POLICY = LeasePolicy(Policy())
GUEST_POLICY = LeasePolicy(Policy(), remaining_guest_votes=9)


def make_task(task_id=1, **changes):
    return TaskState(task_id, 3, False, 0, 0, False)._replace(**changes)


def select_tasks(policy, task_count, candidates, leased=(), seed=0):
    return policy.select_tasks(task_count, leased, candidates, Random(seed))


@pytest.mark.parametrize(
    ("changes", "member_expected", "guest_expected"),
    [
        ({}, True, False),
        ({"vote_count": 1, "other_lease_count": 1}, True, False),
        ({"vote_count": 1, "other_lease_count": 2}, False, False),
        ({"vote_count": 1, "other_lease_count": 2, "has_own_lease": True}, True, True),
        ({"vote_count": 3, "has_own_lease": True}, False, True),
        ({"vote_count": 3, "is_labeled": True}, False, True),
        ({"is_labeled": True}, False, False),
    ],
)
def test_can_answer_allows_members_free_slots_and_guests_full_tasks(changes, member_expected, guest_expected):
    task = make_task(**changes)
    assert (MEMBER_POLICY.can_answer(task), GUEST_POLICY.can_answer(task)) == (member_expected, guest_expected)


@pytest.mark.parametrize(
    "policy",
    [
        LeasePolicy(Policy(retired={1})),
        LeasePolicy(Policy(retired={1}), remaining_guest_votes=1),
        LeasePolicy(Policy(last_sized_task=0)),
        LeasePolicy(Policy(), remaining_answers=0),
        LeasePolicy(Policy(), remaining_answers=1, remaining_guest_votes=0),
    ],
)
def test_lease_does_not_override_policy_or_quota(policy):
    task = make_task(has_own_lease=True)
    assert (policy.can_answer(task), select_tasks(policy, 1, [task], [task])) == (False, [])


def test_leases_are_renewed_in_order_unless_their_slot_is_taken():
    leased = [make_task(5), make_task(4, other_lease_count=3), make_task(2)]
    candidates = sorted([make_task(9), *leased])
    assert [select_tasks(MEMBER_POLICY, n, candidates, leased) for n in (1, 2, 4)] == [[5], [5, 2], [5, 2, 9]]


def test_select_tasks_samples_uniformly_from_oldest_round():
    policy = LeasePolicy(Policy(round_starts=[1, 4]))
    tasks = [make_task(n) for n in range(1, 7)]
    frequencies = Counter(select_tasks(policy, 1, tasks, seed=seed)[0] for seed in range(300))
    assert frequencies == pytest.approx({1: 100, 2: 100, 3: 100}, abs=30)


def test_select_tasks_prefers_most_free_slots_for_user_with_limit():
    tasks = [make_task(1, vote_count=2), make_task(2), make_task(3, other_lease_count=2), make_task(4, vote_count=1)]
    assert set(select_tasks(LeasePolicy(Policy(), remaining_answers=2), 2, tasks)) == {2, 4}


def test_select_tasks_prefers_fewest_guests_for_guest():
    counts = [(1, 0), (0, 1), (0, 0), (2, 0)]
    tasks = [
        make_task(n, vote_count=3 + votes, guest_vote_count=votes, other_lease_count=leases)
        for n, (votes, leases) in enumerate(counts)
    ]
    assert {select_tasks(GUEST_POLICY, 1, tasks, seed=seed)[0] for seed in range(20)} == {2}


def test_select_tasks_reads_candidates_lazily():
    task_ids = count()
    select_tasks(MEMBER_POLICY, 1, map(make_task, task_ids), leased=[make_task()])
    assert next(task_ids) == 0
    select_tasks(MEMBER_POLICY, 1, map(make_task, task_ids))
    assert next(task_ids) == MAX_CANDIDATES + 1


class InMemoryServer:
    """Applies the policy to sets of (user, task id). Users 0 to 3 are members, and 4 and 5 are guests."""

    def __init__(self, overlaps, quotas, guest_votes, seed):
        self.overlaps = overlaps
        self.quotas = quotas
        self.guest_votes = guest_votes
        self.rng = Random(seed)
        self.votes = set()
        self.skips = set()
        self.leases = set()
        self.expired = set()

    def build_policy(self, user):
        vote_count = sum(voter == user for voter, _ in self.votes)
        used_guest_votes = sum(voter > 3 for voter, _ in self.votes) + sum(
            3 < holder != user for holder, _ in self.leases
        )
        remaining_answers = self.quotas[user] and self.quotas[user] - vote_count
        return LeasePolicy(
            Policy(), remaining_answers, max(0, self.guest_votes - used_guest_votes) if user > 3 else None
        )

    def read_tasks(self, user):
        tasks = []
        for task_id, overlap in enumerate(self.overlaps):
            voters = [voter for voter, voted_id in self.votes if voted_id == task_id]
            holders = {holder for holder, leased_id in self.leases if leased_id == task_id}
            if (user, task_id) not in self.votes | self.skips:
                state = (len(voters) >= overlap, len(voters), len(holders - {user}), user in holders)
                tasks.append(TaskState(task_id, overlap, *state, sum(voter > 3 for voter in voters)))
        return tasks

    def get_leased_tasks(self, user):
        return [task for task in self.read_tasks(user) if (user, task.task_id) in self.leases | self.expired]

    def acquire_leases(self, user, task_count=2):
        policy = self.build_policy(user)
        leased = self.get_leased_tasks(user)
        task_ids = policy.select_tasks(task_count, leased, self.read_tasks(user), self.rng)
        assert len(set(task_ids)) == len(task_ids) <= task_count
        self.expire_leases(user)
        self.expired -= {(user, task.task_id) for task in leased}
        self.leases |= {(user, task_id) for task_id in task_ids}
        return task_ids

    def expire_leases(self, user):
        self.expired |= {lease for lease in self.leases if lease[0] == user}
        self.leases -= self.expired

    def submit_vote(self, user, *, skip=False):
        for task in self.get_leased_tasks(user)[:1]:
            is_accepted = self.build_policy(user).can_answer(task)
            assert is_accepted or not task.has_own_lease, "a live lease must guarantee the answer"
            if is_accepted:
                (self.skips if skip else self.votes).add((user, task.task_id))
                self.leases.discard((user, task.task_id))

    def submit_skip(self, user):
        self.submit_vote(user, skip=True)


@given(
    overlaps=st.lists(st.integers(1, 3), min_size=1, max_size=4),
    quotas=st.lists(st.none() | st.integers(1, 3), min_size=6, max_size=6),
    guest_votes=st.integers(0, 3),
    seed=st.integers(0, 1000),
)
def test_random_requests_respect_limits_and_leave_no_slot_unfillable(overlaps, quotas, guest_votes, seed):
    server = InMemoryServer(overlaps, quotas, guest_votes, seed)
    rng = Random(seed)
    for action in rng.choices(
        [server.acquire_leases, server.submit_vote, server.expire_leases, server.submit_skip], [4, 3, 2, 1], k=80
    ):
        action(rng.randrange(6))
        used_slots = server.votes | server.leases
        member_slots = Counter(task_id for user, task_id in used_slots if user <= 3)
        assert all(member_slots[task_id] <= overlap for task_id, overlap in enumerate(overlaps))
        assert all(n <= (quotas[user] or n) for user, n in Counter(user for user, _ in used_slots).items())
        assert sum(user > 3 for user, _ in used_slots) <= guest_votes

    for user in range(6):
        server.expire_leases(user)
    for user in range(4):
        while server.acquire_leases(user, 1):
            server.submit_vote(user)
    for user in range(4):
        if server.build_policy(user).remaining_answers != 0:
            assert all(task.vote_count >= task.overlap for task in server.read_tasks(user))
