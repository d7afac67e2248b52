use std::io::{self, ErrorKind, IoSlice};

use futures::future::join;
use tickwheel::ManualClock;
use tickwheel::time::{self, Duration, IdleTimeout, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, DuplexStream, duplex};

use crate::support::*;

/// Runs `test` on a stream that may be idle for 100 ms, and its peer, with room for 4 bytes between them. Returns the
/// milliseconds until the operation that it ends with timed out.
fn times_out_after<T>(test: impl AsyncFnOnce(IdleTimeout<DuplexStream>, &mut DuplexStream) -> io::Result<T>) -> u128 {
    ManualClock::new().block_on(async |_| {
        let (start, (stream, mut peer)) = (Instant::now(), duplex(4));
        let outcome = time::timeout(ms(60_000), test(IdleTimeout::new(stream, ms(100)), &mut peer)).await;
        assert_eq!(outcome.unwrap().err().map(|error| error.kind()), Some(ErrorKind::TimedOut));
        start.elapsed().as_millis()
    })
}

#[test]
fn a_silent_peer_fails_a_read_and_one_that_does_not_read_fails_a_write() {
    assert_eq!(times_out_after(async |mut stream, _| stream.read_u8().await), 100);
    assert_eq!(times_out_after(async |mut stream, _| stream.write_all(b"too long").await), 100);
}

#[test]
fn the_time_counts_from_the_last_byte_whenever_the_next_call_comes() {
    for (pause, expected) in [(0, 170), (80, 170), (500, 570)] {
        let took = times_out_after(async |mut stream, peer| {
            time::sleep(ms(70)).await;
            peer.write_u8(1).await?;
            stream.read_u8().await?;
            time::sleep(ms(pause)).await;
            stream.read_u8().await
        });
        assert_eq!(took, expected);
    }
}

#[test]
fn a_trickle_keeps_it_open_for_many_timeouts() {
    let took = times_out_after(async |mut stream, peer| {
        let trickle = async {
            for _ in 0..50 {
                time::sleep(ms(99)).await;
                peer.write_u8(1).await.unwrap();
            }
        };
        join(trickle, stream.read_to_end(&mut Vec::new())).await.1
    });
    assert_eq!(took, 50 * 99 + 100);
}

#[test]
fn writes_keep_a_waiting_read_alive_but_flushes_and_empty_writes_do_not() {
    let took = times_out_after(async |stream, _| {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let write = async {
            time::sleep(ms(60)).await;
            writer.write_u8(1).await.unwrap();
            time::sleep(ms(60)).await;
            assert_eq!(writer.write_vectored(&[IoSlice::new(b"a"), IoSlice::new(b"b")]).await.unwrap(), 2);
            time::sleep(ms(60)).await;
            assert_eq!(writer.write(b"").await.unwrap(), 0);
            writer.flush().await.unwrap();
        };
        join(write, reader.read_u8()).await.1
    });
    assert_eq!(took, 220);
}

#[test]
fn halves_that_wait_in_different_tasks_are_both_woken() {
    let (mut bench, reading, writing) = (Bench::new(), Probe::new(), Probe::new());
    let (_entered, (stream, _peer)) = (bench.timer.enter(), duplex(4));
    let (mut reader, mut writer) = tokio::io::split(IdleTimeout::new(stream, ms(100)));
    let (mut read, mut write) = (Box::pin(reader.read_u8()), Box::pin(writer.write_all(b"too long")));
    assert!(reading.poll(&mut read).is_pending() && writing.poll(&mut write).is_pending());
    bench.jump(100);
    assert_eq!((reading.wakes(), writing.wakes()), (1, 1));
    assert!(reading.poll(&mut read).is_ready() && writing.poll(&mut write).is_ready());
}

#[test]
fn a_flush_or_shutdown_that_is_stuck_times_out() {
    for shuts_down in [false, true] {
        let took = times_out_after(async |stream, _| {
            let mut stream = IdleTimeout::new(BufWriter::new(stream.into_inner()), ms(30));
            stream.write_all(b"too long").await.unwrap();
            if shuts_down { stream.shutdown().await } else { stream.flush().await }
        });
        assert_eq!(took, 30);
    }
}

#[test]
fn data_is_delivered_after_a_timeout_and_starts_the_count_again() {
    let took = times_out_after(async |mut stream, peer| {
        assert!(stream.read_u8().await.is_err() && stream.read_u8().await.is_err());
        peer.write_u8(7).await?;
        assert_eq!(stream.read_u8().await.unwrap(), 7);
        stream.read_u8().await
    });
    assert_eq!(took, 200);
}

#[test]
fn the_timeout_can_be_lifted_and_shortened() {
    let took = times_out_after(async |mut stream, _| {
        stream.set_timeout(Duration::MAX);
        assert!(time::timeout(ms(1000), stream.read_u8()).await.is_err());
        stream.set_timeout(ms(5));
        assert_eq!(stream.timeout(), ms(5));
        stream.read_u8().await
    });
    assert_eq!(took, 1005);
}
