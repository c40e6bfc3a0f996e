//! A fake of the date-tracked tables of Oracle Human Resources, as a SQLite file.
//!
//! Every statement also runs on PostgreSQL, so [`Hr::take_statements`] keeps a real server in step.

use std::{path::Path, time::Duration};

use jiff::{civil::Date, tz::TimeZone};
use parking_lot::Mutex;
use rusqlite::{Connection, Result};

use crate::{ClockFn, system_clock};

const OPEN_END: &str = "'4712-12-31 00:00:00'";
const EMPLOYEE: &str = "1";
const EX_EMPLOYEE: &str = "2";

/// The columns of `per_people_f` that a new version of a row copies.
const COPIED_COLUMNS: &str = "person_id, person_type_id, employee_number, last_name, first_name, middle_names, \
    full_name, known_as, title, suffix, email_address, sex, marital_status, national_identifier, start_date, \
    date_of_birth, effective_end_date, last_update_date";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS per_person_types (person_type_id INTEGER PRIMARY KEY, system_person_type TEXT NOT NULL);
    INSERT INTO per_person_types VALUES (1, 'EMP'), (2, 'EX_EMP') ON CONFLICT DO NOTHING;
    CREATE TABLE IF NOT EXISTS per_people_f (
        person_id BIGINT NOT NULL, person_type_id INTEGER NOT NULL, employee_number TEXT, last_name TEXT NOT NULL,
        first_name TEXT, middle_names TEXT, full_name TEXT, known_as TEXT, title TEXT, suffix TEXT, email_address TEXT,
        sex TEXT, marital_status TEXT, national_identifier TEXT, start_date TIMESTAMP, date_of_birth TIMESTAMP,
        effective_start_date TIMESTAMP NOT NULL, effective_end_date TIMESTAMP NOT NULL, last_update_date TIMESTAMP,
        PRIMARY KEY (person_id, effective_start_date)
    );
    CREATE TABLE IF NOT EXISTS per_addresses (
        person_id BIGINT NOT NULL, primary_flag TEXT NOT NULL, date_from TIMESTAMP NOT NULL, date_to TIMESTAMP,
        address_line1 TEXT, address_line2 TEXT, address_line3 TEXT, town_or_city TEXT, region_2 TEXT, postal_code TEXT,
        country TEXT, telephone_number_1 TEXT, telephone_number_2 TEXT, telephone_number_3 TEXT,
        last_update_date TIMESTAMP, PRIMARY KEY (person_id, primary_flag, date_from)
    );
    CREATE TABLE IF NOT EXISTS per_periods_of_service (
        person_id BIGINT NOT NULL, date_start TIMESTAMP NOT NULL, actual_termination_date TIMESTAMP,
        last_update_date TIMESTAMP, PRIMARY KEY (person_id, date_start)
    );";

/// The HR database. People are known by their employee number, and an empty value is stored as NULL.
pub struct Hr {
    database: Mutex<Connection>,
    statements: Mutex<Vec<String>>,
    url: String,
    now: ClockFn,
    zone: TimeZone,
}

impl Hr {
    /// Opens the file, creating it and the tables if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let database = Connection::open(&path)?;
        database.busy_timeout(Duration::from_secs(30))?;
        database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
        let (database, url) = (Mutex::new(database), format!("sqlite:{}", path.as_ref().display()));
        let hr = Self { database, statements: Mutex::default(), url, now: system_clock(), zone: TimeZone::UTC };
        hr.execute(SCHEMA).map(|()| hr)
    }

    /// Takes dates and update times from this clock.
    pub fn with_clock(self, now: ClockFn) -> Self {
        Self { now, ..self }
    }

    /// Keeps dates and update times in this zone, in place of UTC.
    pub fn in_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// The database as settings name it: `sqlite:PATH`.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The database's own date.
    pub fn today(&self) -> Date {
        self.zone.to_datetime((self.now)()).date()
    }

    /// Hires a person today, with an invented address, national id and birth date.
    pub fn hire(&self, number: u32, first_name: &str, last_name: &str, mail: &str) -> Result<()> {
        self.hire_on(self.today(), number, first_name, last_name, mail)
    }

    /// Enters a hire that takes effect on `day`.
    pub fn hire_on(&self, day: Date, number: u32, first_name: &str, last_name: &str, mail: &str) -> Result<()> {
        let ([first, last, mail], day, now) =
            ([first_name, last_name, mail].map(quote_literal), format_midnight(day), self.format_now());
        self.execute(&format!(
            "INSERT INTO per_people_f (person_id, person_type_id, employee_number, first_name, last_name, email_address,
                national_identifier, date_of_birth, start_date, effective_start_date, effective_end_date,
                last_update_date)
             VALUES ({number}, {EMPLOYEE}, '{number}', {first}, {last}, {mail}, '000-00-{number}',
                '1980-02-29 00:00:00', {day}, {day}, {OPEN_END}, {now});
             INSERT INTO per_addresses (person_id, primary_flag, date_from, address_line1, town_or_city,
                last_update_date)
             VALUES ({number}, 'Y', {day}, '1 Quay Street', 'Harbor', {now});
             INSERT INTO per_periods_of_service VALUES ({number}, {day}, NULL, {now});"
        ))
    }

    /// Sets columns of `per_people_f` from today.
    pub fn change(&self, number: u32, columns: &[(&str, &str)]) -> Result<()> {
        self.change_on(self.today(), number, columns)
    }

    /// Sets columns of `per_people_f` from `day`, which may be in the future: the row effective then is split in two.
    pub fn change_on(&self, day: Date, number: u32, columns: &[(&str, &str)]) -> Result<()> {
        let (previous_day, day) = (format_midnight(day.yesterday().unwrap_or(day)), format_midnight(day));
        let is_effective =
            format!("person_id = {number} AND effective_start_date < {day} AND effective_end_date >= {day}");
        self.execute(&format!(
            "INSERT INTO per_people_f ({COPIED_COLUMNS}, effective_start_date)
             SELECT {COPIED_COLUMNS}, {day} FROM per_people_f WHERE {is_effective};
             UPDATE per_people_f SET effective_end_date = {previous_day} WHERE {is_effective};
             UPDATE per_people_f SET {} WHERE person_id = {number} AND effective_start_date >= {day};",
            self.format_assignments(columns)
        ))
    }

    /// Sets columns of the person's address.
    pub fn change_address(&self, number: u32, columns: &[(&str, &str)]) -> Result<()> {
        self.execute(&format!(
            "UPDATE per_addresses SET {} WHERE person_id = {number};",
            self.format_assignments(columns)
        ))
    }

    /// Gives a person a new last name and mail address from today.
    pub fn rename(&self, number: u32, last_name: &str, mail: &str) -> Result<()> {
        self.change(number, &[("last_name", last_name), ("email_address", mail)])
    }

    /// Makes a person an ex-employee from today.
    pub fn terminate(&self, number: u32) -> Result<()> {
        self.terminate_on(self.today(), number)
    }

    /// Makes a person an ex-employee from `day`.
    pub fn terminate_on(&self, day: Date, number: u32) -> Result<()> {
        self.change_on(day, number, &[("person_type_id", EX_EMPLOYEE)])?;
        self.execute(&format!(
            "UPDATE per_periods_of_service SET actual_termination_date = {}, last_update_date = {}
             WHERE person_id = {number} AND actual_termination_date IS NULL;",
            format_midnight(day.yesterday().unwrap_or(day)),
            self.format_now()
        ))
    }

    /// Rehires an ex-employee today, under the same number.
    pub fn rehire(&self, number: u32) -> Result<()> {
        self.change(number, &[("person_type_id", EMPLOYEE)])?;
        let (day, now) = (format_midnight(self.today()), self.format_now());
        self.execute(&format!(
            "INSERT INTO per_periods_of_service VALUES ({number}, {day}, NULL, {now})
             ON CONFLICT (person_id, date_start) DO UPDATE SET actual_termination_date = NULL, last_update_date = {now};"
        ))
    }

    /// Runs statements in one transaction.
    pub fn execute(&self, sql: &str) -> Result<()> {
        let mut database = self.database.lock();
        let transaction = database.transaction()?;
        transaction.execute_batch(sql)?;
        transaction.commit()?;
        self.statements
            .lock()
            .extend(sql.split_terminator(STATEMENT_SEPARATOR).map(|statement| statement.trim().to_owned()));
        Ok(())
    }

    /// The statements since the last call, one by one, beginning with the schema.
    pub fn take_statements(&self) -> Vec<String> {
        std::mem::take(&mut self.statements.lock())
    }

    fn format_now(&self) -> String {
        self.zone.to_datetime((self.now)()).strftime("'%F %T'").to_string()
    }

    fn format_assignments(&self, columns: &[(&str, &str)]) -> String {
        let set: Vec<_> =
            columns.iter().map(|(column, value)| format!("{column} = {}, ", quote_literal(value))).collect();
        format!("{}last_update_date = {}", set.concat(), self.format_now())
    }
}

/// Separates two SQL statements.
const STATEMENT_SEPARATOR: &str = ";\n";

fn format_midnight(day: Date) -> String {
    format!("'{day} 00:00:00'")
}

fn quote_literal(text: &str) -> String {
    if text.is_empty() {
        "NULL".into()
    } else {
        format!("'{}'", text.replace('\'', "''").replace(STATEMENT_SEPARATOR, ";' || '\n"))
    }
}
