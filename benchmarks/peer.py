"""What a Python user would build instead: Quix Streams, with one River or krcf model for each series.

It gets every advantage: a keyed topic, so nothing is repartitioned; models in a plain dict, so nothing is checkpointed;
no reordering, thresholds or alerts; and a smaller score event.

python -m benchmarks.peer river|krcf BOOTSTRAP INPUT OUTPUT all|anomalous GROUP
"""

import sys
from collections import defaultdict


def half_space_trees():
    from river.anomaly import HalfSpaceTrees

    # River's defaults. Given the range, it needs no scaler in front.
    model = HalfSpaceTrees(seed=0, limits={"value": (0, 100)})

    def score(value):
        features = {"value": value}
        result = model.score_one(features)
        model.learn_one(features)
        return result

    return score


def random_cut_forest():
    from krcf import RandomCutForest

    # OpenSearch's settings.
    options = {"dimensions": 1, "shingle_size": 8, "num_trees": 50, "sample_size": 256, "random_seed": 0}
    model = RandomCutForest(options | {"parallel_execution_enabled": False})

    def score(value):
        result = model.score([value])
        model.update([value])
        return result

    return score


def main() -> None:
    from quixstreams import Application

    kind, bootstrap, source, target, publish, group = sys.argv[1:]
    make, threshold = {"river": (half_space_trees, 0.995), "krcf": (random_cut_forest, 2.0)}[kind]
    models = defaultdict(make)

    def scored(sample):
        name, labels = sample["name"], sample["labels"]
        score = models[name, *labels.values()](sample["value"])
        return {"name": name, "labels": labels, "timestamp": sample["timestamp"], "score": score}

    def score_message(message):
        events = map(scored, message) if isinstance(message, list) else [scored(message)]
        return [event for event in events if publish == "all" or event["score"] >= threshold]

    app = Application(
        bootstrap, consumer_group=group, auto_offset_reset="earliest", commit_interval=1, loglevel="WARNING"
    )
    app.dataframe(app.topic(source)).apply(score_message, expand=True).to_topic(app.topic(target))
    app.run()


if __name__ == "__main__":
    main()
