import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.JsonByteArray;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.ObjectOutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Debezium's embedded engine with its MySQL connector, writing to Kafka.
 *
 * <p>The arguments are the broker, MySQL's port, a binlog file, an offset in it and a scratch directory. For each topic
 * named on stdin, a new engine sends the changes from there up to the first row of the table {@code finish}. Then
 * "passed" and the cost are printed. The clocks start with the first batch, so the engine's start is not counted.
 */
final class DebeziumBaseline implements DebeziumEngine.ChangeConsumer<ChangeEvent<byte[], byte[]>> {
    private static final String NAME = "default";

    private final KafkaProducer<byte[], byte[]> producer;
    private final String topic;
    private final CompletableFuture<String> cost = new CompletableFuture<>();
    private long rows;
    private long beganNanos;
    private Duration cpuBefore;

    private DebeziumBaseline(KafkaProducer<byte[], byte[]> producer, String topic) {
        this.producer = producer;
        this.topic = topic;
    }

    public static void main(String[] arguments) throws IOException {
        var topics = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String topic; (topic = topics.readLine()) != null; ) {
            Path dir = Files.createDirectory(Path.of(arguments[4], topic));
            writeOffset(dir.resolve("offsets"), arguments[2], arguments[3]);
            try (var producer = producer(arguments[0])) {
                System.out.println("passed " + new DebeziumBaseline(producer, topic).run(settings(arguments[1], dir)));
            }
        }
    }

    private String run(Properties settings) throws IOException {
        try (var engine = DebeziumEngine.create(JsonByteArray.class)
                .using(settings)
                .notifying(this)
                .using((success, message, error) -> cost.completeExceptionally(new IOException(message, error)))
                .build()) {
            new Thread(engine).start();
            return cost.join();
        }
    }

    @Override
    public void handleBatch(
            List<ChangeEvent<byte[], byte[]>> changes,
            DebeziumEngine.RecordCommitter<ChangeEvent<byte[], byte[]>> committer)
            throws InterruptedException {
        if (cpuBefore == null && !changes.isEmpty()) {
            beganNanos = System.nanoTime();
            cpuBefore = cpu();
        }
        for (var change : changes) {
            if (change.destination().endsWith(".finish")) {
                producer.flush();
                double seconds = (System.nanoTime() - beganNanos) / 1e9;
                double cpuSeconds = cpu().minus(cpuBefore).toNanos() / 1e9;
                cost.complete("{\"rows\":" + rows + ",\"seconds\":" + seconds + ",\"cpu_seconds\":" + cpuSeconds + "}");
            } else {
                producer.send(new ProducerRecord<>(topic, change.key(), change.value()));
                rows++;
            }
        }
        if (!changes.isEmpty()) {
            committer.markProcessed(changes.get(changes.size() - 1));
        }
        committer.markBatchFinished();
    }

    private static Duration cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
    }

    private static KafkaProducer<byte[], byte[]> producer(String broker) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", broker,
                "acks", "all",
                "enable.idempotence", true,
                "compression.type", "none",
                "batch.size", 512 << 10,
                "linger.ms", 50,
                "buffer.memory", 64L << 20,
                "metric.reporters", "",
                "enable.metrics.push", false);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private static Properties settings(String port, Path dir) {
        var settings = new Properties();
        settings.putAll(Map.of(
                "name", NAME,
                "topic.prefix", NAME,
                "connector.class", "io.debezium.connector.mysql.MySqlConnector",
                "database.hostname", "127.0.0.1",
                "database.port", port,
                "database.user", "root",
                "database.password", "",
                "database.server.id", "99",
                "database.ssl.mode", "disabled",
                "database.connectionTimeZone", "UTC"));
        settings.putAll(Map.of(
                // Reads the tables' definitions, and goes on from the stored offset.
                "snapshot.mode", "recovery",
                "offset.storage.file.filename", dir.resolve("offsets").toString(),
                "schema.history.internal", "io.debezium.storage.file.history.FileSchemaHistory",
                "schema.history.internal.file.filename", dir.resolve("history").toString(),
                // What Tiderace does not send either.
                "include.schema.changes", "false",
                "tombstones.on.delete", "false",
                "extended.headers.enabled", "false",
                "statistics.metrics.enabled", "false"));
        settings.putAll(Map.of(
                "max.batch.size", "4096",
                "max.queue.size", "16384",
                "poll.interval.ms", "20",
                "record.processing.threads", "1"));
        return settings;
    }

    /** In the format of Connect's FileOffsetBackingStore. */
    private static void writeOffset(Path file, String binlog, String position) throws IOException {
        String key = "[\"" + NAME + "\",{\"server\":\"" + NAME + "\"}]";
        String value = "{\"file\":\"" + binlog + "\",\"pos\":" + position + "}";
        var offsets = new HashMap<>(Map.of(key.getBytes(StandardCharsets.UTF_8), value.getBytes(StandardCharsets.UTF_8)));
        try (var out = new ObjectOutputStream(Files.newOutputStream(file))) {
            out.writeObject(offsets);
        }
    }
}
