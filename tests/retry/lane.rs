use std::future::pending;

use super::*;

fn in_line(lane: &Lane) -> usize {
    only_number(&format!("{lane:?}"))
}

fn straight_to(lane: &Lane, schedule: Schedule) -> Retry<'_> {
    Retry::new(schedule.attempts(1)).escalate(lane, 1)
}

#[test]
fn losers_run_one_at_a_time_in_order() {
    let (lane, served) = (Lane::new(), AtomicU32::new(0));
    on_threads(8, |thread| {
        eventually(|| in_line(&lane) == thread);
        let mut attempts = 0..;
        let operation = || {
            attempts.next().filter(|&attempt| attempt > 0).ok_or(())?;
            eventually(|| thread > 0 || in_line(&lane) == 8);
            assert_eq!(in_line(&lane), 8 - thread);
            Ok(served.fetch_add(1, SeqCst))
        };
        let result = straight_to(&lane, Schedule::new(ZERO, ZERO)).run(operation, |()| true);
        assert_eq!(result, Ok(thread as u32));
    });
}

#[tokio::test(start_paused = true)]
async fn a_spawned_run_can_be_cancelled_or_time_out_anywhere_in_the_line() {
    static LANE: Lane = Lane::new();
    let mut tasks = Vec::new();
    for task in 0..4 {
        let deadline = SECOND * if task == 2 { 5 } else { 100 };
        tasks.push(tokio::spawn(async move {
            let mut attempts = 0..;
            let operation = || {
                let attempt = attempts.next();
                async move {
                    attempt.filter(|&attempt| attempt > 0).ok_or(())?;
                    if task == 0 { pending().await } else { Ok(task) }
                }
            };
            let retry = straight_to(&LANE, Schedule::new(ZERO, ZERO).deadline(deadline));
            retry.run_tokio(operation, |()| true).await.map_err(|error| error.reason)
        }));
        tokio::time::sleep(SECOND).await;
        assert_eq!(in_line(&LANE), task + 1);
    }
    let blocking = straight_to(&LANE, Schedule::new(ZERO, ZERO).deadline(MS * 5));
    assert_eq!(blocking.run(|| Err::<(), _>(()), |()| true).unwrap_err().reason, Reason::Deadline);
    assert_eq!(tasks.remove(2).await.unwrap(), Err(Reason::Deadline));
    tasks[1].abort();
    tasks[0].abort();
    assert_eq!(tasks.remove(2).await.unwrap(), Ok(3));
    assert_eq!(in_line(&LANE), 0);
}
