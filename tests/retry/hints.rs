use super::*;

#[test]
fn retry_after_is_read_in_every_form() {
    let now = SystemTime::UNIX_EPOCH + SECOND * 784_111_747;
    for (value, seconds) in [
        ("30", 30),
        (" \t30 ", 30),
        ("0", 0),
        ("9999999999", 9_999_999_999),
        ("99999999999999999999999", u64::MAX),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 30),
        ("Sunday, 06-Nov-94 08:49:37 GMT", 30),
        ("  Sun Nov  6 08:49:37 1994 ", 30),
        ("Sat, 05 Nov 1994 08:49:37 GMT", 0),
        ("Fri, 06 Nov 1959 08:49:37 GMT", 0),
        ("Sun, 06 Nov 1994 08:49:60 GMT", 53),
        ("Sun, 6 Nov 1994 08:49:37 UTC", 30),
        ("Sun, 06 Nov 1994 08:49:37 +0000", 30),
        ("Sun, 06 Nov 1994 09:49:37 +0100", 30),
        ("120, 120", 120),
        ("5,120, 7", 120),
        ("Sun, 06 Nov 1994 08:49:17 GMT, Sun, 06 Nov 1994 08:49:37 GMT", 30),
    ] {
        assert_eq!(
            parse_retry_after(value, now).map(|wait| wait.as_secs()),
            Some(seconds),
            "{value}"
        );
    }
    assert_eq!(parse_retry_after("1.5", now), Some(MS * 1500));
    for rubbish in [
        "",
        " ",
        ".",
        "soon",
        "-1",
        "1e3",
        "NaN",
        "1.2.3",
        "30 s",
        "Sun, 99 Nov",
        "Sun, 06 Nov 1994 08:49:37 PST",
        ",",
        "３０",
    ] {
        assert_eq!(parse_retry_after(rubbish, now), None, "{rubbish}");
    }
}

#[test]
fn a_server_hands_out_hints_that_are_spread_and_never_too_short() {
    let hints = HashSet::from_iter((0..1_000).map(|_| jittered_retry_after(MS * 1001, SECOND * 3)));
    assert_eq!(hints, HashSet::from([2, 3, 4, 5]));
    assert_eq!(jittered_retry_after(Duration::MAX, Duration::MAX), u64::MAX);
}

#[test]
fn a_two_digit_year_is_at_most_fifty_years_ahead() {
    const DAY: u64 = 24 * 3600;
    let start_of_2027 = SystemTime::UNIX_EPOCH + Duration::from_secs(20_819 * DAY);
    let days = |value| parse_retry_after(value, start_of_2027).map(|wait| wait.as_secs() / DAY);
    assert_eq!(days("Wednesday, 01-Jan-70 00:00:00 GMT"), Some(15_706));
    assert_eq!(days("Sunday, 01-Jan-78 00:00:00 GMT"), Some(0));
}
