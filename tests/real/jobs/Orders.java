import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.stream.*;

/** Indexes orders on several threads, then prints what the JVM says of its memory pools and waits. */
public class Orders {
    record Order(int id, String customer, List<String> lines) {}

    static Map<String, Order> orders;
    static ByteBuffer direct = ByteBuffer.allocateDirect(16 << 20);

    public static void main(String[] arguments) throws Exception {
        orders = IntStream.range(0, 300_000).parallel()
            .mapToObj(id -> new Order(id, "customer-" + id % 5000, List.of("s" + id, "t" + id % 7)))
            .collect(Collectors.toConcurrentMap(order -> "order-" + order.id(), order -> order));
        Thread.sleep(500);
        System.out.println(ManagementFactory.getMemoryPoolMXBeans().stream()
            .map(pool -> "\"" + pool.getName() + "\": " + pool.getUsage().getCommitted())
            .collect(Collectors.joining(", ", "{", "}")));
        Thread.sleep(Long.MAX_VALUE);
    }
}
