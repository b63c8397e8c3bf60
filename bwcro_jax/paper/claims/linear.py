"""§5.2 and A.1.2: synthetic linear contexts."""

from bwcro_jax.paper.claims.evidence import SAME, Finding, Reading, check, claim, end, mean, ratio

_ADAPTED = ("Fixed-N", "DMR")


def _dmr_beats_fixed_n(run: Reading) -> list[Finding]:
    found = ratio(run.regret("DMR"), run.regret("Fixed-N"))
    return [check("regret, DMR ÷ Fixed-N", found, below=1)]


@claim("§5.2", "figure4", "More noise makes Fixed-N and DMR buy more labels.")
def noise_takes_labels(run: Reading) -> list[Finding]:
    def rise(policy: str) -> Finding:
        labels = run.labels(policy)
        found = mean(end(labels, "noise_var", "most") - end(labels, "noise_var", "least"))
        return check(f"{policy}'s share of steps labelled, most noise − least", found, above=0)

    return [rise(policy) for policy in _ADAPTED]


@claim("§5.2", "figure4", "DMR does not label every step, even at σ² = 10.")
def dmr_stops_under_noise(run: Reading) -> list[Finding]:
    found = mean(end(run.labels("DMR"), "noise_var", "most"))
    return [check("its share of steps labelled at the most noise", found, below=1 - SAME)]


@claim("A.1.2", "figure4", "DMR beats Fixed-N at every noise and cost.")
def dmr_wins_at_any_noise(run: Reading) -> list[Finding]:
    return _dmr_beats_fixed_n(run)


@claim("A.1.2", "figure7", "DMR beats Fixed-N at every dimension and noise.")
def dmr_wins_at_any_dimension(run: Reading) -> list[Finding]:
    return _dmr_beats_fixed_n(run)


@claim("A.1.2", "figure7", "Fixed-N and DMR have less regret in more dimensions.")
def dimensions_lower_regret(run: Reading) -> list[Finding]:
    def fall(policy: str) -> Finding:
        regret = run.regret(policy)
        found = ratio(end(regret, "dim", "most"), end(regret, "dim", "least"))
        return check(f"{policy}'s regret, largest d ÷ smallest", found, below=1)

    return [fall(policy) for policy in _ADAPTED]
