//! Converts values to and from PostgreSQL's wire format. The driver requests every result in binary.

use bytes::BytesMut;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time, datetime};
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use super::{Cause, Param, decode_utf8_lossy, format_date_time};

const EPOCH: DateTime = datetime(2000, 1, 1, 0, 0, 0, 0);

/// A `bigint` is comparable to every numeric type. For text, the server infers the type, as for a literal.
pub fn get_param_type(param: &Param) -> Type {
    match param {
        Param::Int(_) => Type::INT8,
        Param::Text(_) => Type::UNKNOWN,
    }
}

impl ToSql for Param {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Cause> {
        match self {
            Self::Int(number) => out.extend_from_slice(number.to_string().as_bytes()),
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// A value of any common type.
pub struct Text(pub String);

impl FromSql<'_> for Text {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Cause> {
        Ok(Self(match *kind {
            Type::BOOL => u8::from(bool::from_sql(kind, raw)?).to_string(),
            Type::INT2 => i16::from_sql(kind, raw)?.to_string(),
            Type::INT4 => i32::from_sql(kind, raw)?.to_string(),
            Type::INT8 => i64::from_sql(kind, raw)?.to_string(),
            Type::OID => u32::from_sql(kind, raw)?.to_string(),
            Type::FLOAT4 => f32::from_sql(kind, raw)?.to_string(),
            Type::FLOAT8 => f64::from_sql(kind, raw)?.to_string(),
            Type::NUMERIC => decode_numeric(raw).ok_or("a malformed number")?,
            Type::DATE => match i32::from_sql(kind, raw)? {
                days @ (i32::MIN | i32::MAX) => format_infinity(days < 0),
                days => format_epoch_offset(SignedDuration::from_hours(i64::from(days) * 24))?,
            },
            Type::TIMESTAMP | Type::TIMESTAMPTZ => match i64::from_sql(kind, raw)? {
                micros @ (i64::MIN | i64::MAX) => format_infinity(micros < 0),
                micros => format_epoch_offset(SignedDuration::from_micros(micros))?,
            },
            Type::TIME => Time::MIN
                .wrapping_add(SignedDuration::from_micros(i64::from_sql(kind, raw)?))
                .strftime("%T")
                .to_string(),
            Type::UUID if raw.len() == 16 => {
                [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&raw[part])).join("-")
            }
            // The first byte is the format's version.
            Type::JSONB => decode_utf8_lossy(raw.get(1..).unwrap_or_default()),
            Type::JSON | Type::XML | Type::BYTEA | Type::CHAR => decode_utf8_lossy(raw),
            _ if <&str as FromSql>::accepts(kind) || matches!(kind.kind(), Kind::Enum(_)) => decode_utf8_lossy(raw),
            _ => return Err("unsupported column type".into()),
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn format_infinity(negative: bool) -> String {
    if negative { "-infinity" } else { "infinity" }.into()
}

fn format_epoch_offset(elapsed: SignedDuration) -> Result<String, Cause> {
    let at = EPOCH.checked_add(elapsed)?;
    Ok(format_date_time(at.year(), [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(i8::unsigned_abs)))
}

/// Decodes a `NUMERIC`: four header words, then base-10,000 digits, the first scaled by 10,000^`weight`.
fn decode_numeric(raw: &[u8]) -> Option<String> {
    let words: Vec<u16> = raw.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair)).collect();
    let (&[_count, weight, sign, scale], digits) = words.split_first_chunk()?;
    let sign = match sign {
        0x0000 => "",
        0x4000 => "-",
        0xC000 => return Some("NaN".into()),
        0xD000 | 0xF000 => return Some(format_infinity(sign == 0xF000)),
        _ => return None,
    };
    let weight = i32::from(weight.cast_signed());
    let group = |power: i32| {
        let digit = usize::try_from(weight - power).ok().and_then(|index| digits.get(index));
        format!("{:04}", digit.unwrap_or(&0))
    };
    let whole: String = (0..=weight).rev().map(group).collect();
    let fraction: String = (1..=i32::from(scale.div_ceil(4))).map(|position| group(-position)).collect();
    let point = if scale > 0 { "." } else { "" };
    Some(format!("{sign}{:0>1}{point}{}", whole.trim_start_matches('0'), &fraction[..scale.into()]))
}
