"""The guide's examples as they are written, but for the broker's address and the topics' names."""

import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.support.programs import running
from tests.support.scoring import noise

GUIDE = (Path(__file__).parents[2] / "docs/first-hour.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_the_guide_leads_to_an_alert(bootstrap, tmp_path):
    start_s, depths = int(time.time()) - 86_400, 300 + 10 * noise(300)
    depths[200:220] = 900
    rows = (f"{start_s + 60 * row},mq-1,{depth}\n" for row, depth in enumerate(depths))
    (tmp_path / "history.csv").write_text("timestamp,host,value\n" + "".join(rows))
    with Deployment(bootstrap, tmp_path) as deployment:

        def python(example):
            own = {
                "127.0.0.1:9092": bootstrap,
                "metrics": deployment.input_topic,
                "tocsin.alerts": deployment.topics.alerts,
            }
            return [
                sys.executable,
                "-c",
                re.sub(r'(?<=")[\w.:]+(?=")', lambda text: own.get(text[0], text[0]), example),
            ]

        def tocsin(command):
            [line] = [line for example in examples("sh") for line in example.splitlines() if f" {command}" in line]
            return deployment.tocsin(*shlex.split(line)[1:])

        deployment.start()
        sender, subscriber = examples("python")
        subprocess.run(python(sender), check=True, timeout=LIMIT_S)
        assert "Sent 300 samples" in tocsin("produce")
        with (tmp_path / "heard").open("w") as heard, running(subprocess.Popen(python(subscriber), stdout=heard)):
            for said in ("firing queue_depth{host=mq-2} is 2000", "resolved queue_depth{host=mq-1} recovered"):
                wait_for(lambda said=said: said in (tmp_path / "heard").read_text(), said)
        assert "queue_depth{host=mq-2} is 2000" in tocsin("alerts")
        assert "The pipeline is healthy. Firing:" in tocsin("status")

        with (tmp_path / "tocsin.toml").open("a") as config:
            config.write(examples("toml")[-1])
        assert "Alerts: 1." in tocsin("replay")
        assert "queue_depth" in (tmp_path / "report.html").read_text()
