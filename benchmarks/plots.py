"""Error against time, with a panel for each problem."""

from itertools import cycle


def draw(rows, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if "error" in row]
    problems = list(dict.fromkeys(row["problem"] for row in rows))
    if not problems:
        return
    # "driftwell, tol 0.01" and "driftwell, tol 0.001" are points of one curve.
    families = list(dict.fromkeys(row["method"].partition(",")[0] for row in rows))
    lines = -(-len(problems) // 4)
    figure = Figure(figsize=(3.4 * min(len(problems), 4), 3 * lines + 0.5), layout="constrained")
    handles = {}
    for place, problem in enumerate(problems, 1):
        axes = figure.add_subplot(lines, min(len(problems), 4), place)
        for (index, family), marker in zip(enumerate(families), cycle("osD^vP*X")):
            own = [
                r
                for r in rows
                if (r["problem"], r["method"].partition(",")[0]) == (problem, family)
            ]
            points = [r["seconds"] for r in own], [r["error"] for r in own]
            (handles[family],) = axes.plot(*points, marker=marker, color=f"C{index}")
        errors = [row["error"] for row in rows if row["problem"] == problem]
        scale = "log" if max(errors) > 10 * min(errors) > 0 else "linear"
        axes.set(title=problem, xlabel="seconds", ylabel="error", xscale="log", yscale=scale)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=min(len(handles), 5))
    figure.savefig(path, dpi=90)
