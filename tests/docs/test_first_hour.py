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


def test_the_guide_leads_to_a_page_and_to_its_end(bootstrap, tmp_path):
    start_s, depths = int(time.time()) - 86_400, 300 + 10 * noise(300)
    depths[200:220] = 900
    rows = (f"{start_s + 60 * row},mq-1,{depth}\n" for row, depth in enumerate(depths))
    (tmp_path / "history.csv").write_text("timestamp,host,value\n" + "".join(rows))
    with Deployment(bootstrap, tmp_path) as deployment:

        def python(example):
            own = {
                "127.0.0.1:9092": bootstrap,
                "metrics": deployment.input_topic,
                "tocsin.incidents": deployment.topics.incidents,
            }
            return [
                sys.executable,
                "-c",
                re.sub(r'(?<=")[\w.:]+(?=")', lambda text: own.get(text[0], text[0]), example),
            ]

        def tocsin(command, incident=""):
            [line] = [
                line for example in examples("sh") for line in example.splitlines() if f"tocsin {command}" in line
            ]
            return deployment.tocsin(*shlex.split(line.replace("62f088c5242403ea", incident))[1:])

        deployment.start().wait_until_ready()
        sender, subscriber = examples("python")
        subprocess.run(python(sender), check=True, timeout=LIMIT_S)
        assert "Taught 1 series" in tocsin("backfill")
        with (tmp_path / "heard").open("w") as heard, running(subprocess.Popen(python(subscriber), stdout=heard)):
            wait_for(lambda: "firing queue_depth{host=mq-2} is 2000" in (tmp_path / "heard").read_text(), "the page")
        [incident] = re.findall(r"Z (\w+) firing +queue_depth{host=mq-2} is 2000", tocsin("incidents"))
        assert "The pipeline is healthy. Firing: 1 incident" in tocsin("status")
        assert "Acknowledged" in tocsin("ack", incident)
        assert "It is alerting" in tocsin("rules explain")
        assert "Noted as fine, for 1 series" in tocsin("feedback", incident)
        assert tocsin("incidents").endswith("(dismissed)\n")

        with (tmp_path / "tocsin.toml").open("a") as config:
            config.write(examples("toml")[-1])
        assert "Alerts: 1." in tocsin("replay")
        assert "queue_depth" in (tmp_path / "report.html").read_text()
        assert "It changed 2 series" in tocsin("rules apply")
