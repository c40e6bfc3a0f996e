//! The business objects whose changes HCM records.

const PREFIX: &str = "oracle.apps.hcm.";

const OBJECTS: [&str; 46] = [
    "addresses.publicModel.entity.AddressDEO",
    "compensation.salary.core.protectedModel.entity.SalaryEO",
    "documentsOfRecord.core.protectedModel.entity.DocumentDeliveryPreferenceEO",
    "employment.core.publicModel.entity.AssignmentExtraInfoEFFDEO",
    "employment.core.publicModel.entity.AssignmentSupervisorDEO",
    "employment.core.publicModel.entity.AssignmentWorkMeasureDEO",
    "employment.core.publicModel.entity.CWKAssignmentDEO",
    "employment.core.publicModel.entity.ContractDEO",
    "employment.core.publicModel.entity.EmployeeAssignmentDEO",
    "employment.core.publicModel.entity.PWAssignmentDEO",
    "employment.core.publicModel.entity.PeriodOfServiceEO",
    "locations.model.entity.LocationDetailDEO",
    "locations.model.entity.LocationDetailTranslationDEO",
    "locations.model.entity.LocationEO",
    "locations.model.entity.LocationExtraInfoEFFDEO",
    "locations.model.entity.LocationLegislativeEFFDEO",
    "organizations.protectedModel.entity.OrgInformationEFFDEO",
    "organizations.protectedModel.entity.OrganizationUnitDEO",
    "organizations.protectedModel.entity.OrganizationUnitTranslationDEO",
    "people.core.protectedModel.entity.CitizenshipEO",
    "people.core.protectedModel.entity.DriversLicenceEO",
    "people.core.protectedModel.entity.EmailAddressEO",
    "people.core.protectedModel.entity.EthnicityEO",
    "people.core.protectedModel.entity.NationalIdentifierEO",
    "people.core.protectedModel.entity.PassportEO",
    "people.core.protectedModel.entity.PersonDEO",
    "people.core.protectedModel.entity.PersonEO",
    "people.core.protectedModel.entity.PersonExtraInfoDEO",
    "people.core.protectedModel.entity.PersonLegislativeInfoDEO",
    "people.core.protectedModel.entity.PersonNameDEO",
    "people.core.protectedModel.entity.PhoneEO",
    "people.core.protectedModel.entity.ReligionEO",
    "people.core.protectedModel.entity.VisaPermitDEO",
    "people.healthAndSafety.protectedModel.entity.PersonDisabilityDEO",
    "users.publicModel.entity.UserEO",
    "workStructures.grades.model.entity.GradeDEO",
    "workStructures.grades.model.entity.GradeLegislativeEFFDEO",
    "workStructures.grades.model.entity.GradeTranslationEO",
    "workStructures.jobs.model.entity.JobDEO",
    "workStructures.jobs.model.entity.JobExtraInfoDEO",
    "workStructures.jobs.model.entity.JobLegislativeDEO",
    "workStructures.jobs.model.entity.JobTranslationEO",
    "workStructures.positions.model.entity.PositionDEO",
    "workStructures.positions.model.entity.PositionExtraInformationDEO",
    "workStructures.positions.model.entity.PositionLegislativeDEO",
    "workStructures.positions.model.entity.PositionTranslationEO",
];

/// The class name without its package, such as `PhoneEO`. No two objects share one.
pub fn get_short_name(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// The full names of the objects that `name` stands for. `Person` stands for both `PersonEO` and `PersonDEO`.
pub fn resolve_name(name: &str) -> Vec<String> {
    let spellings = [name.to_owned(), format!("{name}EO"), format!("{name}DEO")];
    let is_match =
        |full: &String| full == name || spellings.iter().any(|it| it.eq_ignore_ascii_case(get_short_name(full)));
    all().filter(is_match).collect()
}

/// Every full name.
pub fn all() -> impl Iterator<Item = String> {
    OBJECTS.iter().map(|object| format!("{PREFIX}{object}"))
}

/// Grades, jobs, positions, locations and organizations, which describe no person.
pub fn list_non_person_objects() -> impl Iterator<Item = String> {
    all().filter(|name| [".workStructures.", ".locations.", ".organizations."].iter().any(|part| name.contains(part)))
}
