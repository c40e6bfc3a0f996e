//! Parses phone numbers to E.164, with a port of libphonenumber.
//!
//! The library takes about 6 ms to load its metadata and 10 to 20 µs for each number. A plainly written North
//! American number is therefore parsed without it, and its country is looked up once for each area code.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;
use rlibphonenumber::{NumberLengthType, PHONE_NUMBER_UTIL, PhoneNumber, PhoneNumberType, Region};

use crate::formats::text::{remove_invisible, restore_id};

const MAX_TEXT_BYTES: usize = 250;
const MAX_CACHED_NUMBERS: usize = 50_000;

/// The site's country, in which a number without a country code is dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DialingPlan {
    /// The `calling_code` setting. Unless it is 1, the default, it takes precedence over `country`.
    pub(super) calling_code: u16,
    /// The `resp.mobile.country` property.
    pub(super) country: Region,
}

impl DialingPlan {
    /// Returns `text` in E.164, with its `+`, or `None` if it is not one whole number. An extension is dropped.
    ///
    /// Only the length is validated, because the metadata lacks ranges that were allocated after its release.
    pub fn parse(self, text: &str) -> Option<String> {
        self.parse_plain(text).or_else(|| self.parse_cached(text))
    }

    /// Parses a number that Responsys exported: E.164 without `+`, or a national number of `country`, if that is known.
    pub fn parse_exported(self, text: &str, country: &str) -> Option<String> {
        let text = restore_id(text, 0)?;
        let Ok(country) = Region::from_code(country) else { return self.parse(&text) };
        let plan = Self { calling_code: 1, country };
        plan.parse_plain(&text).or_else(|| {
            let calling_code = PHONE_NUMBER_UTIL.get_country_code_for_region(country);
            let international =
                parse_possible(&format!("+{text}"), None).filter(|it| Some(it.country_code) == calling_code);
            international.map(|number| number.to_string()).or_else(|| plan.parse_with_metadata(&text))
        })
    }

    /// Returns the ISO 3166 code of the country of `e164`.
    pub fn find_country(self, e164: &str) -> String {
        static AREA_CODE_COUNTRIES: [OnceLock<Option<Region>>; 1000] = [const { OnceLock::new() }; 1000];
        let find_region = |e164: &str| PhoneNumber::parse(e164, None).ok()?.get_region_code();
        let area_code = e164.strip_prefix("+1").and_then(|national| national.get(..3)?.parse::<usize>().ok());
        let region = match area_code {
            Some(code) => *AREA_CODE_COUNTRIES[code].get_or_init(|| find_region(&format!("+1{code:03}2345678"))),
            None => find_region(e164),
        };
        // The metadata does not know the range, so the calling code's main country is the best evidence.
        let find_main_region = || match area_code {
            Some(_) => Some(Region::US),
            None => PHONE_NUMBER_UTIL.get_region_for_country_code(PhoneNumber::parse(e164, None).ok()?.country_code),
        };
        region.or_else(find_main_region).filter(|&region| region != Region::World).unwrap_or(self.country).to_string()
    }

    /// Returns the form in which format 1 hashed `text`, if it is a number and that form is not its E.164.
    pub(super) fn find_format_1_form(self, text: &str) -> Option<String> {
        if self.parse_plain(text).is_some() {
            return None;
        }
        let digits: String = text.chars().filter(char::is_ascii_digit).collect();
        let abroad = digits.strip_prefix("00").or(digits.strip_prefix("011").filter(|_| self.calling_code == 1));
        let has_country = text.trim().starts_with('+') || (digits.len() > 10 && !digits.starts_with('0'));
        let form = match abroad.or(has_country.then_some(&digits)) {
            Some(whole) => format!("+{whole}"),
            None => format!("+{}{}", self.calling_code, digits.trim_start_matches('0')),
        };
        (self.parse_cached(text)? != form).then_some(form)
    }

    /// Parses a North American number that has only digits and ASCII punctuation.
    fn parse_plain(self, text: &str) -> Option<String> {
        let (has_plus, text) = text.strip_prefix('+').map_or((false, text), |rest| (true, rest));
        let (mut digits, mut digit_count) = ([0u8; 11], 0usize);
        for byte in text.bytes().filter(|byte| !matches!(byte, b' ' | b'-' | b'.' | b'(' | b')')) {
            *digits.get_mut(digit_count).filter(|_| byte.is_ascii_digit())? = byte;
            digit_count += 1;
        }
        let is_national = !has_plus && self.calling_code == 1 && matches!(self.country, Region::US | Region::CA);
        let national = match &digits[..digit_count] {
            [b'1', national @ ..] if has_plus || is_national => national,
            national if is_national => national,
            _ => return None,
        };
        (national.len() == 10 && national[0] >= b'2').then(|| ["+1", &String::from_utf8_lossy(national)].concat())
    }

    /// A delivery's number is needed at several steps, so the library's recent results are kept.
    fn parse_cached(self, text: &str) -> Option<String> {
        type Cache = HashMap<(DialingPlan, String), Option<String>>;
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        if text.len() > MAX_TEXT_BYTES {
            return None;
        }
        let mut cache = CACHE.lock();
        if cache.len() >= MAX_CACHED_NUMBERS {
            cache.clear();
        }
        cache.entry((self, text.into())).or_insert_with(|| self.parse_with_metadata(text)).clone()
    }

    fn parse_with_metadata(self, text: &str) -> Option<String> {
        let text = &*remove_invisible(text);
        let parse_international = || {
            let (has_prefix, text) = text.strip_prefix("00").map_or((false, text), |rest| (true, rest));
            let number = parse_possible(&format!("+{text}"), None).filter(|_| !text.starts_with(['+', '(']))?;
            // A national number with a digit too many must not pass for a foreign one.
            let digit_count = text.bytes().filter(u8::is_ascii_digit).count();
            let is_bare = digit_count == text.len();
            let is_mobile =
                || matches!(number.get_type(), PhoneNumberType::Mobile | PhoneNumberType::FixedLineOrMobile);
            let is_foreign = match digit_count {
                ..=10 => false,
                11 => is_bare && is_mobile(),
                _ => is_bare || is_mobile(),
            };
            (has_prefix || is_foreign).then_some(number)
        };
        parse_possible(text, Some(self.get_region())).or_else(parse_international).map(|number| number.to_string())
    }

    fn get_region(self) -> Region {
        let calling_code = i32::from(self.calling_code);
        if calling_code == 1 || PHONE_NUMBER_UTIL.get_country_code_for_region(self.country) == Some(calling_code) {
            self.country
        } else {
            PHONE_NUMBER_UTIL.get_region_for_country_code(calling_code).unwrap_or(self.country)
        }
    }
}

/// Parses `text` if it has the length of a number with an area code.
fn parse_possible(text: &str, region: Option<Region>) -> Option<PhoneNumber> {
    let number = PhoneNumber::parse(text, region).ok()?;
    // The library turns the letters of `555-0147 mom` into digits, and so into another person's number.
    let has_converted_letters = text.contains(char::is_alphabetic)
        && !text.replace(|c: char| !c.is_ascii_digit(), "").contains(&number.get_national_significant_number());
    (!has_converted_letters && number.is_possible_with_reason() == Ok(NumberLengthType::IsPossible)).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: DialingPlan = DialingPlan { calling_code: 1, country: Region::US };

    #[test]
    fn the_plain_parser_agrees_with_the_library() {
        let (mut random, mut plain_count) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2000 {
            let mut text = String::from(["", "", "1", "+1", "+", "0"][random.usize(..6)]);
            for _ in 0..random.usize(9..=11) {
                text += ["", "", "", " ", "-", ".", "(", ")"][random.usize(..8)];
                text.push(random.digit(10));
            }
            if let Some(e164) = PLAN.parse_plain(&text) {
                assert_eq!(PLAN.parse_with_metadata(&text), Some(e164), "{text}");
                plain_count += 1;
            }
        }
        assert!(plain_count > 200, "{plain_count}");
    }

    #[test]
    fn the_example_mobile_of_every_country_keeps_its_number_and_country() {
        for region in PHONE_NUMBER_UTIL.get_supported_regions() {
            let Ok(number) = PHONE_NUMBER_UTIL.get_example_number_for_type_and_region(region, PhoneNumberType::Mobile)
            else {
                continue;
            };
            let (e164, country) = (number.to_string(), number.get_region_code().unwrap().to_string());
            assert_eq!((PLAN.parse(&e164).as_ref(), PLAN.find_country(&e164)), (Some(&e164), country.clone()));
            assert_eq!(PLAN.parse_exported(&e164[1..], &country), Some(e164));
        }
    }
}
