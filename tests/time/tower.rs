use std::future::{Ready, ready};
use std::io;
use std::task::{Context, Poll};

use tickwheel::ManualClock;
use tickwheel::time::{self, Instant, TimeoutLayer, TimeoutService};
use tower::timeout::error::Elapsed;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::*;

#[test]
fn a_call_gives_its_response_its_own_error_or_towers_elapsed() {
    ManualClock::new().block_on(async |_| {
        let service = TimeoutLayer::new(ms(100)).layer(service_fn(async |work: u64| {
            time::sleep(ms(work)).await;
            if work == 0 { Err(io::Error::other("no work")) } else { Ok(work) }
        }));
        assert_eq!(service.oneshot(99).await.unwrap(), 99);
        assert!(service.oneshot(0).await.unwrap_err().is::<io::Error>());
        let start = Instant::now();
        assert!(service.oneshot(101).await.unwrap_err().is::<Elapsed>());
        assert_eq!(start.elapsed(), ms(100));
    });
}

#[test]
fn the_time_counts_from_the_call_and_not_from_the_first_poll() {
    ManualClock::new().block_on(async |_| {
        let mut service = TimeoutService::new(service_fn(|()| std::future::pending::<io::Result<()>>()), ms(100));
        let (start, response) = (Instant::now(), service.call(()));
        time::sleep(ms(60)).await;
        assert!(response.await.is_err());
        assert_eq!(start.elapsed(), ms(100));
    });
}

#[test]
fn readiness_is_the_inner_services() {
    struct Gate(Poll<io::ErrorKind>);

    impl Service<()> for Gate {
        type Response = ();
        type Error = io::Error;
        type Future = Ready<io::Result<()>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            self.0.map(|kind| Err(kind.into()))
        }

        fn call(&mut self, (): ()) -> Self::Future {
            ready(Ok(()))
        }
    }

    let (mut service, probe) = (TimeoutService::new(Gate(Poll::Pending), ms(0)), Probe::new());
    assert!(service.poll_ready(&mut probe.context()).is_pending());
    service.get_mut().0 = Poll::Ready(io::ErrorKind::BrokenPipe);
    assert!(matches!(service.poll_ready(&mut probe.context()), Poll::Ready(Err(error)) if error.is::<io::Error>()));
}
