// What a Kafka team would build instead: Kafka Streams, with a running z-score or a Random Cut Forest for each series.
//
// It gets every advantage: a keyed topic, so nothing is repartitioned; models in a plain map, so nothing is
// checkpointed; large fetches and batches; and no reordering, seasons or alerts. Its score event has tocsin's fields.
//
// java -cp JARS StreamsPeer.java zscore|rcf BOOTSTRAP INPUT OUTPUT all|anomalous GROUP

import module java.base;

import com.amazon.randomcutforest.RandomCutForest;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

record Sample(String name, Map<String, String> labels, long timestamp, double value) {}

record Series(String name, Map<String, String> labels) {}

record Band(double value, Double expected, Double lower, Double upper) {}

record Verdict(double score, boolean warmingUp, Band band) {}

record Score(
        String name,
        Map<String, String> labels,
        long timestamp,
        double score,
        String model,
        boolean warming_up,
        Map<String, Band> channels) {}

/** Scores a value, where 1 or more is anomalous, and then learns it. */
interface Detector {
    Verdict score(double value);
}

static class ZScore implements Detector {
    static final double LIMIT = 4, MEMORY = 256;
    double count, mean, variance;

    public Verdict score(double value) {
        double reach = LIMIT * Math.sqrt(variance), step = value - mean;
        var band = new Band(value, mean, mean - reach, mean + reach);
        var verdict = new Verdict(reach > 0 ? Math.abs(step) / reach : 0, count < 24, band);
        double weight = 1 / Math.min(++count, MEMORY);
        mean += weight * step;
        variance = (1 - weight) * (variance + weight * step * step);
        return verdict;
    }
}

static class Forest implements Detector {
    // OpenSearch's settings.
    final RandomCutForest forest = RandomCutForest.builder()
            .dimensions(8)
            .shingleSize(8)
            .internalShinglingEnabled(true)
            .numberOfTrees(50)
            .sampleSize(256)
            .parallelExecutionEnabled(false)
            .randomSeed(0)
            .build();

    public Verdict score(double value) {
        float[] point = {(float) value};
        double score = forest.getAnomalyScore(point) / 2;
        forest.update(point);
        return new Verdict(score, !forest.isOutputReady(), new Band(value, null, null, null));
    }
}

final ObjectMapper json = JsonMapper.builder()
        .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
        .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
        .build();
final ObjectReader readOne = json.readerFor(Sample.class), readMany = json.readerForListOf(Sample.class);
final ObjectWriter writer = json.writerFor(Score.class);
final Map<Series, Detector> detectors = new HashMap<>();

List<byte[]> scores(byte[] message, String kind, boolean publishAll) {
    try {
        List<Sample> samples =
                message[0] == '[' ? readMany.readValue(message) : List.of(readOne.<Sample>readValue(message));
        var events = new ArrayList<byte[]>();
        for (var sample : samples) {
            var series = new Series(sample.name(), sample.labels());
            var detector = detectors.computeIfAbsent(series, _ -> kind.equals("rcf") ? new Forest() : new ZScore());
            var verdict = detector.score(sample.value());
            if (publishAll || verdict.score() >= 1) {
                events.add(writer.writeValueAsBytes(new Score(
                        sample.name(),
                        sample.labels(),
                        sample.timestamp() * 1000,
                        verdict.score(),
                        kind,
                        verdict.warmingUp(),
                        Map.of("value", verdict.band()))));
            }
        }
        return events;
    } catch (IOException error) {
        throw new UncheckedIOException(error);
    }
}

void main(String[] arguments) throws InterruptedException {
    String kind = arguments[0], bootstrap = arguments[1], source = arguments[2], target = arguments[3];
    boolean publishAll = arguments[4].equals("all");

    var bytes = Serdes.ByteArray();
    var topology = new StreamsBuilder();
    topology.stream(source, Consumed.with(bytes, bytes))
            .flatMapValues(message -> scores(message, kind, publishAll))
            .to(target, Produced.with(bytes, bytes));

    var config = new StreamsConfig(Map.of(
            "application.id", arguments[5],
            "bootstrap.servers", bootstrap,
            "commit.interval.ms", 1000,
            "consumer.max.poll.records", 10_000,
            "buffered.records.per.partition", 20_000,
            "producer.batch.size", 512 << 10));
    var stopped = new CountDownLatch(1);
    try (var streams = new KafkaStreams(topology.build(), config)) {
        streams.setStateListener((state, _) -> {
            if (state == KafkaStreams.State.ERROR) stopped.countDown();
        });
        streams.start();
        stopped.await();
    }
}
