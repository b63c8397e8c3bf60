"""The audit against the error rates that a test makes itself."""

import copy

import numpy as np
import pytest
from scipy import stats

import bwcro_jax as bw
from benchmarks.leaderboard import coverage
from bwcro_jax.agent import audit
from tests.agent.probes import Witness

QUEUE = {"horizon": 10**5, "cost": 0.5, "labels": {"delay": 100}}


class Idle(bw.Policy):
    """Plays in turn and never pays. It counts its labels, and the most that it saw outstanding."""

    def init(self, problem):
        return 0, 0

    def step(self, state, key, obs):
        return (state[0], state[1] | obs.outstanding.sum()), obs.t % obs.problem.arms, False

    def update(self, state, action, reward):
        return state[0] + 1, state[1]


class Unteachable(Idle):
    def check(self, problem):
        if problem.label_model.is_delayed:
            raise bw.InputError("no late labels")


@pytest.fixture(scope="module")
def idle():
    fresh = bw.Agent(Idle(), bw.Problem(arms=2), audit=0.2, **QUEUE)
    return lambda: copy.copy(fresh)


def test_it_checks_a_share_by_its_seed_and_teaches_the_policy(idle):
    agent, twin = idle(), idle()
    assert agent.audit_report()[["low", "high", "labels", "alarms"]].tolist() == [0, 1, 0, []]
    batch = agent.act_batch(2000)
    assert batch.pay.tolist() == [twin.act().pay for _ in range(2000)]
    assert stats.binomtest(batch.pay.sum(), 2000, 0.2).pvalue > 0.01
    other = bw.Agent(Idle(), bw.Problem(arms=2), audit=0.2, seed=1, **QUEUE).act_batch(2000)
    assert (other.pay & batch.pay).mean() == pytest.approx(0.04, abs=0.015)
    paid = batch[batch.pay]
    agent.learn(paid.action, paid.ticket)
    assert (agent.state, agent.spent) == ((len(paid), 0), 0.5 * len(paid))
    found = agent.audit_report()
    assert (found.name, found.labels) == ("mean reward", len(paid))
    assert found.estimate == pytest.approx(paid.action.mean())
    # Robbins's ends are where the count is as likely as 5% of its share under a uniform prior.
    at_ends = stats.binom.pmf(paid.action.sum(), len(paid), [found.low, found.high])
    np.testing.assert_allclose(at_ends, 0.05 / (len(paid) + 1), rtol=0.01)


def test_the_policys_own_checks_do_not_bias_it():
    sources = {"crowd": {"flip": 0.3, "price": 0.1}, "expert": {}}
    keys = QUEUE | {"labels": {"delay": 9, "sources": sources}}
    agents = [bw.Agent(Witness(), bw.Problem(arms=2), audit=x, **keys) for x in (0.1, 0.0)]
    batch, plain = (agent.act_batch(4000) for agent in agents)
    assert batch.pay[plain.pay].all()
    assert set(batch.source[batch.pay & ~plain.pay]) == {"expert"}
    paid = batch[batch.pay]
    agents[0].learn(~plain.pay[paid.index], paid.ticket)  # wrong just where the policy checks
    found = agents[0].audit_report()
    assert (~plain.pay[paid.index]).mean() < found.low < (~plain.pay).mean() < found.high
    with pytest.raises(bw.InputError, match="no random sample"):
        agents[1].audit_report()


def test_late_lost_and_flipped_classes_give_the_error_rate():
    payoffs = np.array([[0, -1], [-5, 0], [-1, 0]])
    problem = bw.Problem(arms=2, rewards="real", reveals="class", payoffs=payoffs)
    agent = bw.Agent(Idle(), problem, audit=0.5, **QUEUE | {"labels": {"delay": 9, "flip": 0.3}})
    random, batch = np.random.default_rng(0), agent.act_batch(20_000)
    wrong = random.random(len(batch)) < np.where(batch.action, 0.05, 0.25)
    truth = np.where(batch.action ^ wrong, random.integers(1, 3, len(batch)), 0)
    told = (truth + (random.random(len(batch)) < 0.3) * random.integers(1, 3, len(batch))) % 3
    came = batch[batch.pay].sample(frac=0.7, random_state=0)
    agent.learn(true_class=told[came.index], ticket=came.ticket)
    found = agent.audit_report()
    assert (found.name, found.labels) == ("error rate", len(came))
    assert found.estimate == pytest.approx(wrong.mean(), abs=0.025)
    assert wrong.mean() - 0.07 < found.low < wrong.mean() < found.high < wrong.mean() + 0.07


def test_a_rise_raises_an_alarm_and_a_sorted_list_does_not(idle, tmp_path):
    agent, random = idle(), np.random.default_rng(0)
    for rate in (0.1, 0.1, 0.4, 0.4, 0.05):
        tickets = agent.act_batch(1000).ticket.dropna().to_numpy()
        right = random.random(len(tickets)) > rate
        agent.learn(right[np.argsort(~right)], tickets[np.argsort(~right)])
    found = agent.audit_report()
    assert found.alarms == [3000]
    assert agent.audit_report(labels_per_false_alarm=1e12).alarms[0] > 3000
    tickets = agent.act_batch(100).ticket.dropna().tolist()
    with pytest.raises(bw.InputError):
        agent.learn([1, 7], tickets[:2])
    assert agent.audit_report().equals(found)
    agent.save(tmp_path / "a")
    both = agent, bw.Agent.load(tmp_path / "a", Idle())
    for one in both:
        one.learn([1] * len(tickets), tickets)
    assert both[0].audit_report().equals(both[1].audit_report())
    assert both[0].act_batch(50).equals(both[1].act_batch(50))
    assert both[0].state == both[1].state


@pytest.mark.parametrize("rate", [0.01, 0.13, 0.5])
def test_the_interval_holds_at_all_times(rate):
    errors = (np.random.default_rng(0).random((500, 2000)) < rate).cumsum(1)
    assert audit.is_plausible(rate, errors, np.arange(1, 2001)).all(1).mean() >= 0.95


@pytest.mark.parametrize("rate", [0.13, None])
def test_false_alarms_are_as_rare_as_stated(rate):
    random = np.random.default_rng(0)
    scores = random.standard_cauchy(30_000) if rate is None else random.random(30_000) > rate
    assert 30 < len(audit.alarms(1.0 * scores, 200, random)) < 30_000 / 200


def test_real_rewards_get_an_interval_once_their_variance_is_known():
    agent = bw.Agent(
        Unteachable(), bw.Problem(arms=2, rewards="real"), horizon=999, cost=1, audit=1
    )
    for reward in (rewards := np.random.default_rng(0).normal(50, 10, 400)):
        assert agent.act().pay
        agent.learn(reward)
        if agent.labels == 5:
            assert agent.audit_report().high == np.inf
    found = agent.audit_report()
    assert found.low < 50 < found.high
    assert 3 < (found.high - found.estimate) / stats.sem(rewards) < 4
    assert agent.state[0] == 0


def test_audits_use_none_of_a_budget():
    policy = bw.policies.Budget(base=bw.policies.UCB(), max_labels=50)
    agent = bw.Agent(policy, bw.Problem(arms=2), horizon=300, cost=1, audit=0.2)
    for step in range(300):
        if agent.act().pay:
            agent.learn(step % 2)
    assert agent.state.labels == 50
    assert agent.state.base.count.sum() == agent.labels > 80


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"audit": 5}, "audit"),
        ({"audit": float("nan")}, "audit"),
        ({"audit": "often"}, "audit"),
        ({"audit": 0.1, "labels": {"rounds": 3}}, "rounds"),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(bw.InputError, match=message):
        bw.Agent(Idle(), bw.Problem(arms=2), horizon=9, cost=1, **keys)


@pytest.mark.slow
def test_the_targets_on_the_tweets(shared):
    assert {check.verdict for check in coverage.audit_coverage(shared / "data").checks} == {"met"}
