//! The flows' behaviour, judged by the stand-ins' own records.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod ambiguous_input;
mod ccb_faults;
mod ccb_upload;
mod clairvia;
mod clairvia_path;
mod clock_changes;
mod consent;
mod contact_points;
mod contacts;
mod file_variants;
mod hcm_atom;
mod hcm_object_changes;
mod hr_extract;
mod inbox;
mod link_channels;
mod logins;
mod nms_upload;
mod ordered_output;
mod responsys_send;
mod runner;
mod stored_format;
mod storms;
mod unsubscribe;
mod watchdog;
