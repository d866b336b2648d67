import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.connect.data.ConnectSchema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads messages with a length in front from stdin. Answers each with a line: its payload as JsonConverter understood
 * it, or "!" and the reason for refusing it.
 */
final class ConnectReader {
    private ConnectReader() {}

    public static void main(String[] arguments) throws IOException {
        var input = new DataInputStream(new BufferedInputStream(System.in));
        try (var withSchemas = converter(true); var bare = converter(false)) {
            for (byte[] length; (length = input.readNBytes(Integer.BYTES)).length == Integer.BYTES; ) {
                byte[] message = input.readNBytes(ByteBuffer.wrap(length).getInt());
                System.out.write(answer(message, withSchemas, bare));
                System.out.println();
            }
        }
    }

    private static byte[] answer(byte[] message, JsonConverter withSchemas, JsonConverter bare) {
        try {
            SchemaAndValue read = withSchemas.toConnectData("topic", message);
            ConnectSchema.validateValue(read.schema(), read.value());
            return bare.fromConnectData("topic", read.schema(), read.value());
        } catch (RuntimeException error) {
            return ("!" + error + ", " + error.getCause()).replace('\n', ' ').getBytes(StandardCharsets.UTF_8);
        }
    }

    private static JsonConverter converter(boolean hasSchemas) {
        var converter = new JsonConverter();
        // By default the converter itself puts a column's default in the place of a NULL.
        converter.configure(Map.of("schemas.enable", hasSchemas, "replace.null.with.default", false), false);
        return converter;
    }
}
