"""Whole commands, from the start of their process to its end."""

from benchmarks.harness import row, timed


def measure(setting):
    def ours(*arguments, repeats=1):
        return timed("oncoflow", *arguments, "--store", setting.store, repeats=repeats)

    def theirs(*arguments):
        return timed("benchmarks.peers.script", setting.model, *arguments)

    out = setting.scratch / "out"
    yield row("`--help`", timed("oncoflow", "--help", repeats=5), target="0.3 s")
    for count, target in ((1, ""), (1000, "3 times")):
        files = setting.images(count)
        yield row(f"`predict`, {count:,} file(s)", ours("predict", "busi", *files), theirs("predict", *files), target)
    for count in (1, 100):
        files = setting.images(count)
        yield row(
            f"`explain`, {count} file(s)", ours("explain", "busi", *files, "--out", out), theirs(f"{out}-peer", *files)
        )
    for method in ("shap", "lime"):
        yield row(f"`explain --method {method}`", ours("explain", "busi", files[0], "--method", method, "--out", out))
    yield row(
        "`evaluate`, 156 images", ours("evaluate", "busi", "busi", "--data", setting.busi, "--out", f"{out}-evaluation")
    )
    yield row("`compile`", ours("compile", "busi", "--set", "cluster.registry=localhost/oncoflow", "--out", out))
    for command in (["models", "busi"], ["card", "busi"], ["monitor", "busi", "--out", f"{out}-monitor"]):
        yield row(f"`{command[0]}`", ours(*command, repeats=3))
