// The purgatory of compare/workloads/closures.rs, for the Java peers. It prints wall and CPU nanoseconds per task.

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.sun.management.OperatingSystemMXBean;
import io.netty.util.HashedWheelTimer;
import io.netty.util.Timeout;
import java.lang.management.ManagementFactory;
import java.util.Timer;
import java.util.TimerTask;
import java.util.concurrent.*;
import java.util.concurrent.atomic.LongAdder;

public class Purgatory {
    static final long TIMEOUT_MS = 200;
    static final int BATCH = 1000;
    static final LongAdder RAN = new LongAdder();

    /** Each peer allocates one task object, with one field, as the Rust contenders have one closure. */
    interface Peer {
        Object schedule(int id);

        boolean cancel(Object handle);
    }

    /** The id of a pass's last task. */
    static final int LAST = -1;
    static final Semaphore LAST_RAN = new Semaphore(0);

    static void fire(int id) {
        if (id == LAST) LAST_RAN.release();
        else RAN.increment();
    }

    static class Netty implements Peer {
        // It takes in at most 100,000 tasks a tick, so it is slower at 10 ms or at its default of 100.
        final HashedWheelTimer timer = new HashedWheelTimer(1, MILLISECONDS, 512);

        public Object schedule(int id) {
            return timer.newTimeout(timeout -> fire(id), TIMEOUT_MS, MILLISECONDS);
        }

        public boolean cancel(Object handle) {
            return ((Timeout) handle).cancel();
        }
    }

    static class JdkExecutor implements Peer {
        final ScheduledThreadPoolExecutor executor = new ScheduledThreadPoolExecutor(1);

        JdkExecutor() {
            // Faster here than its default, which leaves cancelled tasks in the heap.
            executor.setRemoveOnCancelPolicy(true);
        }

        public Object schedule(int id) {
            return executor.schedule(() -> fire(id), TIMEOUT_MS, MILLISECONDS);
        }

        public boolean cancel(Object handle) {
            return ((Future<?>) handle).cancel(false);
        }
    }

    static class JdkTimer implements Peer {
        final Timer timer = new Timer();

        public Object schedule(int id) {
            TimerTask task = new TimerTask() {
                public void run() {
                    fire(id);
                }
            };
            timer.schedule(task, TIMEOUT_MS);
            return task;
        }

        public boolean cancel(Object handle) {
            return ((TimerTask) handle).cancel();
        }
    }

    static Object[] scheduleBatch(Peer peer) {
        Object[] batch = new Object[BATCH];
        for (int id = 0; id < BATCH; id++) batch[id] = peer.schedule(id);
        return batch;
    }

    static int cancelBatch(Peer peer, Object[] batch, int step) {
        int cancelled = 0;
        for (int id = 0; id < BATCH; id += step) if (peer.cancel(batch[id])) cancelled++;
        return cancelled;
    }

    static String pass(Peer peer, int step, long lengthMs) throws Exception {
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        var batches = new ArrayBlockingQueue<Object[]>(16);
        var canceller = new FutureTask<Long>(() -> {
            long cancelled = 0;
            for (Object[] batch; (batch = batches.take()).length > 0; ) cancelled += cancelBatch(peer, batch, step);
            return cancelled;
        });
        RAN.reset();
        long scheduled = 0, start = System.nanoTime(), cpuStart = system.getProcessCpuTime();
        new Thread(canceller).start();
        for (; System.nanoTime() - start < MILLISECONDS.toNanos(lengthMs); scheduled += BATCH) {
            batches.put(scheduleBatch(peer));
        }
        batches.put(new Object[0]);
        long cancelled = canceller.get();
        peer.schedule(LAST);
        if (!LAST_RAN.tryAcquire(60, SECONDS)) throw new AssertionError("the last task never ran");
        // Tasks that share the last one's millisecond may run just after it.
        for (int waits = 0; RAN.sum() + cancelled < scheduled && waits < 1000; waits++) Thread.sleep(1);
        double wall = System.nanoTime() - start - MILLISECONDS.toNanos(TIMEOUT_MS);
        double cpu = system.getProcessCpuTime() - cpuStart;

        // The executor's cancel also returns true for a task that has started, so a few may count twice.
        long surplus = RAN.sum() + cancelled - scheduled;
        if (surplus < 0 || surplus > BATCH) throw new AssertionError("the counts are out by " + surplus);
        return wall / scheduled + " " + cpu / scheduled;
    }

    public static void main(String[] arguments) {
        // The peers' threads would keep a failed run alive.
        try {
            Peer peer = switch (arguments[0]) {
                case "netty" -> new Netty();
                case "executor" -> new JdkExecutor();
                case "timer" -> new JdkTimer();
                default -> throw new IllegalArgumentException("no peer is called " + arguments[0]);
            };
            int step = Integer.parseInt(arguments[1]);
            // Two, so that what the compiler assumed in the first and undid at its end is compiled again.
            for (int warmUp = 0; warmUp < 2; warmUp++) pass(peer, step, TIMEOUT_MS);
            System.out.println(pass(peer, step, 3 * TIMEOUT_MS));
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }
}
