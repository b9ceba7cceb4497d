from kafka.errors import CoordinatorNotAvailableError

from stream.kafka.clients import about_group
from stream.kafka.wire import now_ms
from tests.support.deployment import LIMIT_S, Deployment
from tocsin.survey import take_survey


def test_lag_is_the_age_of_the_oldest_record_that_waits(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path) as deployment:
        producer, sent_ms = deployment.producer(), now_ms() - 600_000
        for partition, age_ms in ((0, 0), (2, -5000), (2, 0)):
            producer.send(deployment.input_topic, b"{}", partition=partition, timestamp_ms=sent_ms + age_ms).get(
                LIMIT_S
            )
        producer.close()
        survey = deployment.run(take_survey(deployment.settings, deployment.wire))
        assert (survey.instances, survey.records_waiting(survey.inputs)) == (0, 3)
        assert survey.taken_ms - survey.lag_ms == sent_ms - 5000

        elsewhere = deployment.settings.model_copy(update={"prefix": deployment.prefix + "-unused"})
        survey = deployment.run(take_survey(elsewhere, deployment.wire))
        assert {tp.topic for tp in survey.offsets} == {deployment.input_topic}


def test_it_waits_for_a_new_broker_to_elect_a_coordinator():
    refusals = [CoordinatorNotAvailableError()]

    def ask(groups):
        if refusals:
            raise refusals.pop()
        return dict.fromkeys(groups, "answer")

    assert about_group(ask, "group") == "answer"
