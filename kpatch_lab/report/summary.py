"""What every form of a report says next to the verdict."""

from kpatch_lab.verdict.result import Result


def qualifications(result: Result) -> str:
    """The end of the verdict's line, where less was tested than the verdict alone suggests."""
    base, said = result.base, []
    if base.substitute:
        actual = (
            f"{base.commit[:12]} (Linux {base.actual})" if base.commit else f"Linux {base.actual}"
        )
        said.append(f"on {actual} as a substitute for its base {(base.declared or '')[:12]}")
    if base.against:
        said.append(f"against {base.against}")
    if result.selection is not None:
        said.append(f"only for the checks that match -k {result.selection!r}")
    if result.policy:
        levels = ", ".join(f"{kind} = {level}" for kind, level in result.policy.items())
        said.append(f"under a policy of {levels}")
    return "".join(f", {part}" for part in said)
