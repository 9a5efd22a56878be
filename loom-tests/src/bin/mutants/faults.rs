//! The ways in which the source is broken.

use regex::Regex;

use crate::Result;

/// Each file with a protocol, and the models that could notice a change to it.
pub const FILES: &[(&str, &[&str])] = &[
    (
        "mutex/protocol.rs",
        &[
            "models::mutex",
            "models::progress",
            "models::condvar",
            "models::rwlock",
            "models::calls",
            "costs",
            "crowds",
        ],
    ),
    (
        "mutex/waiting.rs",
        &[
            "models::progress",
            "models::mutex",
            "models::condvar",
            "models::calls",
            "costs",
            "crowds",
        ],
    ),
    ("mutex/racing.rs", &["models::progress", "models::calls", "costs"]),
    ("mutex/calls.rs", &["models::calls"]),
    ("wait/alarm.rs", &["models::mutex", "models::rwlock"]),
    ("wait/address.rs", &["models::rwlock", "models::ticket"]),
    ("wait/spin.rs", &["models::wait"]),
    ("wait/signal.rs", &["models::ticket", "models::mutex"]),
    ("rwlock/queue.rs", &["models::rwlock"]),
    ("rwlock/protocol.rs", &["models::rwlock"]),
    ("rwlock/turns.rs", &["models::rwlock::turns"]),
    ("rwlock/slots.rs", &["models::rwlock"]),
    ("rwlock/raw.rs", &["models::rwlock"]),
    ("event_count.rs", &["models::event_count"]),
    ("future/protocol.rs", &["models::future", "costs"]),
    ("future/waiting.rs", &["models::future", "costs"]),
    ("future/acquire.rs", &["models::future"]),
    ("future/condvar.rs", &["models::future_extras"]),
    ("future/word.rs", &["models::future"]),
    ("future/held.rs", &["models::future"]),
    ("once.rs", &["once_runs"]),
    ("condvar/protocol.rs", &["models::condvar", "crowds"]),
    ("ticket/mod.rs", &["models::ticket", "models::mutex", "models::around", "models::condvar"]),
    ("ticket/place.rs", &["models::ticket", "models::mutex"]),
    ("ticket/wake.rs", &["models::future", "models::mutex", "models::condvar"]),
    ("ticket/tree.rs", &["models::ticket"]),
    ("ticket/latch.rs", &["models::ticket", "crowds"]),
    ("cas/arbiter.rs", &["models::cas"]),
    ("cas/queue.rs", &["models::cas"]),
    ("ordered/protocol.rs", &["models::around"]),
    ("ordered/transaction.rs", &["models::around"]),
    ("combine.rs", &["models::around"]),
    ("shard.rs", &["models::around"]),
    ("retry/budget.rs", &["models::sleep_scale"]),
    ("retry/breaker.rs", &["models::sleep_scale"]),
    ("pace/cell.rs", &["models::sleep_scale"]),
    ("pace/waiters.rs", &["models::sleep_scale"]),
];

/// Applied to every match in every file, one at a time.
const EVERYWHERE: &[(&str, &str)] = &[
    (r"\b(Acquire|Release|SeqCst)\b", "std::sync::atomic::Ordering::Relaxed"),
    (r"\bAcqRel\b", "std::sync::atomic::Ordering::Acquire"),
    (r"\bAcqRel\b", "std::sync::atomic::Ordering::Release"),
    (r"\bfence\(SeqCst\)", "()"),
    (r"\b(queue\.wake(_task_or_thread)?|ticket::wake)\(", "drop("),
    (r"\b(queue|self)\.wake_removed\(", "drop::<NonNull<_>>("),
    (r"\b(futex|address)::wake\(", "(|_, _| ())("),
    (r"\bSignal::raise\(", "(|_| None::<crate::wait::Wake>)("),
];

/// Faults of logic: a file, a pattern that must match it once, and the replacement.
const LOGIC: &[(&str, &str, &str)] = &[
    // The hand-over, and each reason for it.
    ("mutex/protocol.rs", r"\|_\| for_head", "|_| FREE"),
    ("mutex/protocol.rs", r"count >= limit", "count > limit"),
    ("mutex/protocol.rs", r"& DUE != 0", "& DUE == 255"),
    ("mutex/protocol.rs", r"if is_turn_over", "if false"),
    (
        "mutex/protocol.rs",
        r"Self::IS_FIFO && self.has_tickets\(\)\) && self.take\(",
        "false) && self.take(",
    ),
    ("mutex/protocol.rs", r"if self.is_awaited\(\)", "if false"),
    // Wake-ups, and abandoned tickets.
    ("mutex/protocol.rs", r"QUEUED \| ASLEEP \}", "QUEUED }"),
    ("mutex/protocol.rs", r"self\.release_and_wake\(\)", "self.state.store(FREE, Release)"),
    ("mutex/protocol.rs", r"self.state.store\(UNLOCKING, wait::.*\);", ""),
    ("wait/alarm.rs", r"Sight::Pending => self.0", "Sight::Pending => None"),
    ("wait/alarm.rs", r"self.0.is_some\(\) &&", "false &&"),
    ("wait/alarm.rs", r"Spin::always\(", "(|it| Spin::new(super::Awaited::Unlock, it, 0))("),
    ("wait/alarm.rs", r"Some\(POLL\)", "self.0"),
    ("wait/address.rs", r"i32::MAX", "1"),
    ("wait/spin.rs", r" && spin.has_paid\(Cost::Spinning\)", ""),
    ("wait/spin.rs", r"!self.has_paid\(Cost::Yielding\)", "false"),
    ("wait/spin.rs", r"!self.has_paid\(Cost::SlowYields\)", "false"),
    ("wait/spin.rs", r"self.cost_of_sleep\(\) / ALLOWANCE_SHARE", "0"),
    ("wait/spin.rs", r"lost / u64::from\(self.crowd\)", "lost"),
    // A touch of the lock after its release.
    (
        "mutex/protocol.rs",
        r"\} else \{\s+self.release_and_wake",
        "self.flags.load(Relaxed); } else { self.release_and_wake",
    ),
    ("mutex/protocol.rs", r"held \|\| self.try_lock_as_head\(\)", "held"),
    ("mutex/protocol.rs", r"!= Left::Head", "== Left::Out"),
    ("mutex/protocol.rs", r"next.data.turn_start.set\(.*\);", ""),
    ("mutex/protocol.rs", r"\.min\(P::TURN\?\)", ""),
    ("mutex/protocol.rs", r"lock == ptr::from_ref\(self\).addr\(\)", "true"),
    ("mutex/protocol.rs", r"next.signal.raise_if_awake\(\)", "true"),
    // Calls and offers.
    ("mutex/protocol.rs", r"\|\| self.take_offer\(\)", ""),
    ("mutex/protocol.rs", r"OFFERED \| RESERVED", "RESERVED"),
    ("mutex/protocol.rs", r"FREE \| OFFERED", "FREE"),
    ("mutex/protocol.rs", r"state = OFFERED;", ""),
    ("mutex/protocol.rs", r"return held;", "return false;"),
    ("mutex/protocol.rs", r"Latched::new\(Call::Busy\)", "Latched::new(Call::None)"),
    ("mutex/waiting.rs", r"self.take_offer\(\)", "false"),
    ("mutex/waiting.rs", r"if queue.is_head\(ticket\) \{", "if false {"),
    ("mutex/waiting.rs", r"_ if is_head =>", "_ if true =>"),
    ("mutex/racing.rs", r"always\(wait::spin_allowance\(\)\)", "always(u64::MAX)"),
    ("mutex/racing.rs", r"&& !\*may_yield", "&& false"),
    ("mutex/racing.rs", r"ticket.data.habit == Habit::Occasional", "true"),
    // Deferred wake-ups.
    ("mutex/protocol.rs", r"self.pop_deferred\(&mut queue\)", "None::<&Ticket<Waiter>>"),
    ("mutex/protocol.rs", r"\(self\);\s+self.wake_first_deferred\(&mut queue\);", "(self);"),
    ("mutex/protocol.rs", r"self.flags.fetch_or\(FENCED, Relaxed\);", ""),
    ("mutex/protocol.rs", r"!will_lock &&", "false &&"),
    ("mutex/protocol.rs", r"!will_lock && self.state.load\(SeqCst\) != HELD", "!will_lock"),
    ("mutex/protocol.rs", r"if is_empty", "if true"),
    ("mutex/protocol.rs", r"ticket.data.was_moved.set\(true\);", ""),
    // The limits on advice.
    ("mutex/racing.rs", r"losses.get\(\) == P::RETRIES", "false"),
    ("mutex/racing.rs", r"is_open.then.*\?", "self.try_lock_as_head()"),
    ("mutex/waiting.rs", r"self.flags.fetch_or\(DUE, Relaxed\);", ""),
    ("mutex/waiting.rs", r"self.flags.fetch_or\(ASLEEP, SeqCst\);", ""),
    ("mutex/waiting.rs", r"if self.try_lock_as_head\(\) \{", "if false {"),
    ("ticket/place.rs", r"\|_\| false", "|_| true"),
    ("ticket/place.rs", r"self.leave_and_promote\(\)", "()"),
    ("ticket/tree.rs", r"other.key.get\(\) != key", "false"),
    ("ticket/wake.rs", r"self.wakes\[1\].set\(.*\)", "core::mem::forget(wake)"),
    ("ticket/wake.rs", r"waker.wake\(\)", "drop(waker)"),
    ("ticket/latch.rs", r"self.word.fetch_sub\(HELD,", "self.word.swap(FREE,"),
    ("ticket/mod.rs", r"\(0\.\.at_most\)", "(0..at_most.saturating_add(1))"),
    ("condvar/protocol.rs", r"!= Left::Out", "!= Left::Out || true"),
    ("condvar/protocol.rs", r"woken_now\[0\].is_some\(\)", "true"),
    ("rwlock/queue.rs", r"self.id.set\(Flag::HasWaiters, true\);", ""),
    ("rwlock/queue.rs", r"if !has_others", "if true"),
    ("rwlock/queue.rs", r"has_lock && !has_time", "false && !has_time"),
    ("rwlock/queue.rs", r"= if is_first \{", "= if false {"),
    ("rwlock/queue.rs", r"if !is_woken &&", "if false &&"),
    ("rwlock/queue.rs", r"is_woken && !ticket.data.keeps_time.get\(\)", "is_woken"),
    ("rwlock/queue.rs", r"ends_turn \|\| ", ""),
    ("rwlock/queue.rs", r"is_fair \|\| ", ""),
    ("rwlock/queue.rs", r"\[is_second_wait, false\]", "[false, false]"),
    ("rwlock/turns.rs", r"\|\| has_passed\(Some\(end\)\);", ";"),
    (
        "rwlock/turns.rs",
        r"length.min\(P::TURN.unwrap_or_default\(\)\);\s+let end",
        "length; let end",
    ),
    ("rwlock/turns.rs", r"self.id.set\(Flag::WritersTurn, false\);", ""),
    ("rwlock/turns.rs", r"self.id.set\(Flag::ReadersAreOwed, true\);", ""),
    ("rwlock/turns.rs", r"patience.behind_readers\(\) > NAP", "false"),
    ("rwlock/turns.rs", r"while !has_passed\(Some\(end\)\) &&", "while"),
    ("rwlock/protocol.rs", r"is_valid = open_groups", "is_valid = groups"),
    ("rwlock/protocol.rs", r"self.withdraw\(slot\)", "drop(slot)"),
    ("rwlock/protocol.rs", r"word & MODE < DRAINING \|\|", "word & MODE <= DRAINING ||"),
    ("rwlock/protocol.rs", r"\(is_recursive &&", "(false &&"),
    ("rwlock/protocol.rs", r"count\(word\) > 0 \|\| self.id.*", "count(word) > 0"),
    ("rwlock/protocol.rs", r"upgrade_in\(TRYING", "upgrade_in(DRAINING"),
    ("rwlock/protocol.rs", r"self.open\(\);", ""),
    ("rwlock/protocol.rs", r"self.word.fetch_or\(DRAINING, Relaxed\);", ""),
    ("rwlock/protocol.rs", r"self.admit\(Queue::of\(self.id\), false, \|\| \(\)\);", ""),
    ("rwlock/protocol.rs", r"self.admit\(Queue::of\(self.id\), true, \|\| \(\)\);", ""),
    ("rwlock/protocol.rs", r"= self.has_waiters\(\);", "= false;"),
    ("rwlock/protocol.rs", r" \|\| self.id.has\(Flag::HasWaiters, wait::load_order\(\)\)", ""),
    ("rwlock/protocol.rs", r"replace_writing\(DRAINING\)", "replace_writing(OPEN)"),
    ("rwlock/protocol.rs", r"self.id.note_count\(\);", ""),
    ("rwlock/protocol.rs", r"count\(word\) <= 1", "false"),
    ("rwlock/protocol.rs", r"=> return DRAINING", "=> return OPEN"),
    ("rwlock/protocol.rs", r"Alarm::new\(\)", "Alarm::NONE"),
    ("rwlock/raw.rs", r"lock_contended\(true", "lock_contended(false"),
    ("rwlock/raw.rs", r"end_write::<P>\(true", "end_write::<P>(false"),
    ("rwlock/raw.rs", r"self.readers\(\).open\(\);", ""),
    ("rwlock/raw.rs", r"if !is_writing", "if false"),
    ("rwlock/slots.rs", r"\[id, NONE\].contains\(.*\)\)", "true"),
    ("rwlock/slots.rs", r"own.0 & !column_bit\(id\)", "own.0 & !0xFF"),
    ("rwlock/slots.rs", r"if OWN.get\(\).is_idle\(\)", "if true"),
    ("rwlock/slots.rs", r"last_id\(\).fetch_add\(1, Relaxed\) \+ 1", "1"),
    ("rwlock/slots.rs", r"groups >> group & 1 != 0", "*group == 0"),
    ("event_count.rs", r"self.event.notify\(1\);", ""),
    ("event_count.rs", r"\(&mut queue\);\s+self.event.note_head\(&queue\);", "(&mut queue);"),
    (
        "event_count.rs",
        r"queue.replace_waker\(&place, waker\)",
        "queue.replace_waker(&place, waker).and_then(|old| queue.replace_waker(&place, old))",
    ),
    ("event_count.rs", r"woken >= wanted", "true"),
    ("event_count.rs", r"waiter.join\(None\);\s+if is_met\(\)", "waiter.join(None); if false"),
    ("event_count.rs", r"waiter.leave\(\);\s+if is_met\(\)", "waiter.leave(); if false"),
    ("future/word.rs", r"=> ONE_OVERTAKE", "=> 0"),
    ("future/word.rs", r"return Err\(Refusal::Reserved\)", "0"),
    ("future/protocol.rs", r"\.min\(self.most_overtakes\)", ""),
    ("future/protocol.rs", r"added >= self", "added > self"),
    ("future/protocol.rs", r"free > wanted \|\| ", ""),
    ("future/protocol.rs", r"wanted.saturating_add\(1\)", "wanted.saturating_add(2)"),
    ("future/protocol.rs", r"self.serve_at.store\(head.data.wanted, Relaxed\);", ""),
    ("future/protocol.rs", r"self.serve_at.store\(\*wanted, Relaxed\);", ""),
    ("future/protocol.rs", r"fetch_and\(!OVERTAKES, order\)", "fetch_and(!0, order)"),
    ("future/protocol.rs", r"!self.waits_for_executor\(word\)", "false"),
    ("future/protocol.rs", r"self.unpolled.fetch_sub\(1, Relaxed\);", ""),
    ("future/protocol.rs", r"head.data.may_be_overtaken.set\(false\);", ""),
    ("future/protocol.rs", r"\|_\| is_upgrade", "|_| false"),
    ("future/waiting.rs", r"place.data.stage.store\(WAITING, Relaxed\);", ""),
    ("future/condvar.rs", r"waiter.take_notification\(\);", ""),
    ("future/protocol.rs", r"word.has\(CLOSED\) => REFUSED", "false => REFUSED"),
    ("future/protocol.rs", r"return false;", "return true;"),
    ("future/protocol.rs", r"\(word.0 & !OVERTAKES\) - taken", "word.0 & !OVERTAKES"),
    ("future/waiting.rs", r"self.release\(place.data.wanted.into\(\)\);", ""),
    ("future/protocol.rs", r"self.serve\(queue, None\);", ""),
    ("future/waiting.rs", r"self.serve\(&mut queue, Some\(&place\)\);", ""),
    ("future/waiting.rs", r"self.claim\(&place\);", ""),
    ("future/acquire.rs", r"lock.permits\(\).give_up\(place\);", ""),
    ("future/waiting.rs", r"\*identity == Some\(identity_of\(waker\)\)", "true"),
    ("future/waiting.rs", r"waker.is_some_and\(", "waker.is_none_or("),
    (
        "future/waiting.rs",
        r"\*identity = waker.as_ref\(\).map\(identity_of\)",
        "*identity = identity.or(waker.as_ref().map(identity_of))",
    ),
    ("future/acquire.rs", r"waiting.is_some\(\) && permits.is_closed\(\)", "false"),
    ("future/protocol.rs", r"destroy_free\(permits, QUEUED\)", "destroy_free(permits, 0)"),
    ("future/held.rs", r"self.lock.permits\(\).release\(spare as u64\);", ""),
    ("once.rs", r"self.changed.notify_all\(\);", ""),
    ("cas/arbiter.rs", r"self.losses >= self.ticket_due && ", "false && "),
    ("cas/arbiter.rs", r"if self.has_priority\(\)", "if false"),
    ("cas/arbiter.rs", r"Lease::covering\(sys::now\(\) - began\)", "Lease::LEAST"),
    ("cas/arbiter.rs", r"self.lease > last_lease", "false"),
    ("cas/arbiter.rs", r"self.arbiter.queue.serve_next\(priority\);", ""),
    ("cas/queue.rs", r"lasted >= serving.lease\(\).length\(\)", "false"),
    ("cas/queue.rs", r"serving.lease\(\).length\(\)", "Lease::LEAST.length()"),
    ("cas/queue.rs", r"\(1\.\.place", "(ONE_TICKET as i32 + 1..place"),
    ("ordered/protocol.rs", r"stance.wounds && !owner", "false && !owner"),
    ("ordered/protocol.rs", r"_ => stance.wounds", "_ => true"),
    ("ordered/protocol.rs", r"\|other\| birth < other.birth\(\)", "|_| false"),
    ("ordered/protocol.rs", r"looks > stance.patience", "false"),
    ("ordered/transaction.rs", r"let _ = self.acquire\(lost, caller\);", ""),
    ("combine.rs", r"withdraw\(slot\).is_err\(\)", "false"),
    ("combine.rs", r"slot.swap\(ptr::null_mut\(\), Acquire\)", "slot.load(Acquire)"),
    ("combine.rs", r"unsafe \{ self.lock.unlock\(\) \};", ""),
    ("shard.rs", r"thread_number::renew\(\);\s+None", "None"),
    (
        "shard.rs",
        r"shard.fetch_add\(amount, Relaxed\)",
        "shard.swap(shard.load(Relaxed) + amount, Relaxed)",
    ),
    (
        "retry/budget.rs",
        r"balance.checked_sub\(ONE_RETRY\)",
        "Some(balance.saturating_sub(ONE_RETRY))",
    ),
    ("retry/budget.rs", r"\.then_some\(now_millis\)", ".then_some(until.max(1))"),
    ("retry/breaker.rs", r"under_way \+ succeeded >= self.probes", "false"),
    ("retry/breaker.rs", r"\(since == ours\).into\(\)", "0"),
    ("retry/breaker.rs", r"is_proven = succeeded >= self.probes", "is_proven = succeeded > 0"),
    (
        "pace/cell.rs",
        r"self.word.compare_exchange\(level.word, word, Relaxed, .*",
        "self.word.store(word, Relaxed); Some(Ok(()))",
    ),
    ("pace/cell.rs", r"self.word.load\(Relaxed\) == level.word", "true"),
    ("pace/cell.rs", r"debt as u64\) \^ 1", "debt as u64)"),
    ("pace/cell.rs", r"fetch_sub\(cost << 1", "fetch_sub(cost & 0"),
    ("pace/waiters.rs", r"\*timer > due", "false"),
];

/// A broken version of one file.
pub struct Mutant {
    pub name: String,
    pub text: String,
}

/// Adds a mutant, with a number that tells it from others of the same `change`.
pub fn push(mutants: &mut Vec<Mutant>, change: &str, text: String) {
    let prefix = format!("{change} #");
    let nth = 1 + mutants.iter().filter(|mutant| mutant.name.starts_with(&prefix)).count();
    mutants.push(Mutant { name: format!("{prefix}{nth}"), text });
}

/// Each mutant of `source` that the rules above make.
pub fn mutants_of(file: &str, source: &str) -> Result<Vec<Mutant>> {
    let code = source.split("\nmod tests").next().unwrap_or_default();
    let logic = LOGIC.iter().filter(|rule| rule.0 == file).map(|&(_, from, to)| (from, to, true));
    let (mut mutants, function) = (Vec::new(), Regex::new(r"\bfn (\w+)")?);
    for (from, to, is_logic) in EVERYWHERE.iter().map(|&(from, to)| (from, to, false)).chain(logic)
    {
        let pattern = Regex::new(from)?;
        let matches = Vec::from_iter(pattern.find_iter(code).filter(|found| {
            let line = code[..found.start()].rsplit('\n').next().unwrap_or_default().trim_start();
            // loom has no relaxed fence, and another rule removes each one.
            !(line.starts_with("use ") || line.contains("//") || line.ends_with("fence("))
        }));
        if is_logic && matches.len() != 1 {
            return Err(format!("{from} matches {file} {} times, not once", matches.len()).into());
        }
        for found in matches {
            let (before, after) = (&source[..found.start()], &source[found.end()..]);
            let within =
                function.captures_iter(before).last().map_or("", |name| name.extract::<1>().1[0]);
            let change = format!(
                "{file} {within}: {} -> {}",
                found.as_str().lines().next().unwrap_or_default(),
                to.replace("std::sync::atomic::Ordering::", "")
            );
            push(&mut mutants, &change, [before, to, after].concat());
        }
    }
    Ok(mutants)
}
