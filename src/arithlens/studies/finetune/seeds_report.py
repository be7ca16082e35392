"""What the report of a fine-tune says and shows only when it has several seeds."""

from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.summary import Picture, Table, listed, one, percent, select, share
from arithlens.report.wording import counted
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.grids.report import final, pooled, seed_doubts


def findings(run: StoredRun) -> list[str]:
    metrics = pooled(run)
    before = one(metrics, "accuracy", subset="test", stage="before")
    after = one(metrics, "accuracy", subset="test", stage="after")
    majority = one(metrics, "majority_accuracy", subset="test")
    by_seed = final(run.metrics.dropna(subset="seed")).value
    doubts = seed_doubts(run)
    aside = f", {listed(doubts)}" if doubts else ""
    mean = (
        f"Over {counted(len(by_seed), 'seed')}, mean test accuracy is {percent(after)} after "
        f"training and {percent(before)} before{aside}."
    )
    if len(by_seed) > 1:
        mean += f" The worst seed scores {share(by_seed.min())}, the best {share(by_seed.max())}."
    return [
        f"{mean} Always giving the commonest answer scores {share(majority.value)}.",
        f"Each seed trained ({run.info['recipe']['method']}) a model, and kept its best epoch on "
        "validation. To study one, give its folder within this run as --model.",
    ]


def each_seed(run: StoredRun) -> Table:
    rows = []
    for seed, folder in run.info["seed_folders"].items():
        before = one(run.metrics, "accuracy", subset="test", stage="before", seed=int(seed))
        after = one(run.metrics, "accuracy", subset="test", stage="after", seed=int(seed))
        rows.append([seed, folder, f"{after.n:,}", percent(before), percent(after)])
    header = ["Seed", "Folder", "n", "Before", "After"]
    return Table("Test accuracy of each seed (95% intervals)", header, rows)


def learning_picture(run: StoredRun, title: str, loss_name: str) -> Picture:
    figure = Figure(figsize=(7.2, 3))
    figure.suptitle(title)
    left, right = figure.subplots(1, 2)
    losses = select(run.metrics, "loss")
    validation = select(run.metrics, "accuracy", subset="validation")
    for axes, rows in ((left, losses), (right, validation)):
        for seed, curve in rows.groupby("seed"):
            plots.line(axes, curve.epoch, curve, color=style.GREY, lw=0.7, label=f"Seed {seed}")
        mean = rows[rows.seed.isna()]
        plots.band(axes, mean.epoch, mean, style.BLUE, marker="o", label="Mean")
        style.count_axis(axes, "Epoch")
    left.set(ylabel=loss_name, ylim=(0, 1.1 * losses.value.max()))
    style.share_axis(right, "Validation accuracy")
    caption = (
        "Learning curves. Each grey line is a seed. The blue line is their mean, with its 95% "
        "interval."
    )
    return Picture("learning", caption, figure)
