//! Parses dates and times in the formats of exports and spreadsheets.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// A date or time parse error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeParseError {
    /// The format is not recognized.
    #[error("is not a date such as 2031-03-25 or 25-Mar-2031")]
    Unreadable,
    /// The order of day and month is ambiguous.
    #[error("could have the day or the month first; write it as 2031-03-25 or 25-Mar-2031")]
    Ambiguous,
}

/// Parses a timestamp. Text without an offset is interpreted in `zone`.
pub fn instant(text: &str, zone: &TimeZone) -> Result<Timestamp, TimeParseError> {
    let text = text.trim();
    if text.get(4..5) == Some("-")
        && let Ok(instant) = text.parse()
    {
        return Ok(instant);
    }
    let (text, zone) = text
        .strip_suffix(" UTC")
        .or(text.strip_suffix(" GMT"))
        .map_or((text, zone.clone()), |text| (text, TimeZone::UTC));
    zone.to_timestamp(date_time(text)?).map_err(|_| TimeParseError::Unreadable)
}

/// Truncates `instant` to whole seconds.
pub fn truncate_to_second(instant: Timestamp) -> Timestamp {
    Timestamp::from_second(instant.as_second()).unwrap_or(instant)
}

/// Parses a date with an optional time of day.
pub fn date_time(text: &str) -> Result<DateTime, TimeParseError> {
    let text = text.trim();
    let Some(colon) = text.find(':') else { return Ok(date(text)?.to_datetime(Time::midnight())) };
    let (day, time) = text.split_at(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    Ok(date(day.trim_end_matches(['T', ' ', '\u{a0}', ',']))?
        .to_datetime(time_of_day(time).ok_or(TimeParseError::Unreadable)?))
}

/// Parses a time such as `21:00`, `21:00:30.5` or `9:00 PM`.
pub fn time_of_day(text: &str) -> Option<Time> {
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
    text.parse().ok().or_else(|| formats.iter().find_map(|format| Time::strptime(format, text).ok()))
}

fn date(text: &str) -> Result<Date, TimeParseError> {
    let mut words = text.split(['-', '/', '.', ' ', ',']).filter(|word| !word.is_empty());
    let (Some(a), Some(b), Some(c), None) = (words.next(), words.next(), words.next(), words.next()) else {
        return Date::strptime("%Y%m%d", text).ok().filter(|_| text.len() == 8).ok_or(TimeParseError::Unreadable);
    };
    let named = |word: &str| {
        MONTHS.iter().position(|month| word.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(month)))
    };
    let number =
        |word: &str| named(word).map(|index| index as i16 + 1).or(word.parse().ok()).ok_or(TimeParseError::Unreadable);
    let (year, month, day) = match (number(a)?, number(b)?, number(c)?) {
        (year, month, day) if a.len() == 4 && named(a).is_none() => (year, month, day),
        (day, month, year) if named(b).is_some() => (year, month, day),
        (month, day, year) if named(a).is_some() || day > 12 || day == month => (year, month, day),
        // Only countries that put the day first write dates with dots.
        (day, month, year) if day > 12 || text.contains('.') => (year, month, day),
        _ => return Err(TimeParseError::Ambiguous),
    };
    let (month, day) = (month.try_into().unwrap_or(0), day.try_into().unwrap_or(0));
    // Two-digit years follow Oracle's `RR` format.
    let year = match year {
        ..50 => year + 2000,
        50..100 => year + 1900,
        _ => year,
    };
    Date::new(year, month, day).map_err(|_| TimeParseError::Unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unambiguous_spelling_is_the_same_instant() {
        for text in [
            "25-Mar-2031 14:03:00",
            "25-MAR-31 14:03",
            "25-Mar-2031\u{a0}14:03",
            "2031-03-25T14:03:00Z",
            "2031-03-25T10:03:00-04:00",
            "2031/03/25 14:03",
            "3/25/2031 2:03 PM",
            "25/03/2031 14:03:00",
            "25.03.2031 14:03",
            "March 25, 2031, 2:03:00 PM",
        ] {
            assert_eq!(
                instant(text, &TimeZone::UTC).map(|at| at.to_string()).as_deref(),
                Ok("2031-03-25T14:03:00Z"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_two_digit_year_is_between_1950_and_2049() {
        let parse = |text| date(text).map(|date| date.to_string());
        for (text, expected) in [("01-JUN-98", "1998-06-01"), ("12/31/50", "1950-12-31"), ("31.12.49", "2049-12-31")] {
            assert_eq!(parse(text).as_deref(), Ok(expected));
        }
        assert_eq!(parse("310325"), Err(TimeParseError::Unreadable));
    }

    #[test]
    fn a_date_that_could_be_two_days_is_not_guessed() {
        assert_eq!(date_time("03/04/2031 10:00"), Err(TimeParseError::Ambiguous));
        assert_eq!(date_time("31-Feb-2031"), Err(TimeParseError::Unreadable));
    }
}
