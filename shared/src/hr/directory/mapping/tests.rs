use super::*;

const HEAD: &str = "DomainRules\nNONLDAP:dc=test:cn=%,dc=test\nou=old,o=hr : ou=new,dc=test\n### \nAttributeRules\n\
                    Name:1: : :cn: :person\n";

fn map(rules: &str, pairs: &[(&str, &str)]) -> Mapped {
    Mapping::parse(&format!("{HEAD}{rules}")).unwrap().apply(&pairs.iter().copied().collect()).unwrap()
}

fn values(mapped: &Mapped, attribute: &str) -> Option<String> {
    let (_, values) = mapped.attributes.iter().find(|(name, _)| name == attribute)?;
    Some(String::from_utf8(values.join(&b'/')).unwrap())
}

#[test]
fn every_operator_and_function_has_its_documented_value() {
    let record = [("A", "Ana.M.Ruiz@x.test"), ("Empty", ""), ("M", "1"), ("M", "2"), ("Dn", "cn=a\\,b, OU=Old,o=hr")];
    for (expression, expected) in [
        ("tolower(trunc(a,'@'))", Some("ana.m.ruiz")),
        ("TOUPPER(truncl(A, \"@\"))", Some("X.TEST")),
        ("truncr(A,'.')", Some("Ana.M.Ruiz@x")),
        ("trunc(A,'!')", Some("Ana.M.Ruiz@x.test")),
        ("dnconvert(Dn)", Some("cn=a\\,b,ou=new,dc=test")),
        ("bin2b64('a:b')", Some("YTpi")),
        ("b642bin('YTpi')", Some("a:b")),
        ("Empty + ' ' + M", Some("1/2")),
        ("Empty + '@x'", Some("")),
        ("Absent + M", None),
        ("Absent + M | 'b' + 'c'", Some("bc")),
        ("(Empty | 'b') + M", Some("b1/b2")),
        ("Empty | Absent", Some("")),
    ] {
        let mapped = map(&format!("A,Empty,Absent,M,Dn: : : :x: : :{expression}"), &record);
        assert_eq!(values(&mapped, "x").as_deref(), expected, "{expression}");
    }
}

#[test]
fn rules_for_one_attribute_add_up_and_excluded_ones_are_dropped() {
    let rules = "A::::tel::one\nB::::TEL::two\nC::::tel::\nD::::::three\nAttributeExclusionList\nd";
    let mapped = map(rules, &[("A", "x"), ("B", "y"), ("C", "X"), ("D", "z")]);
    assert_eq!((values(&mapped, "tel").as_deref(), values(&mapped, "D")), (Some("x/y"), None));
    assert_eq!(mapped.object_classes, ["one", "two"]);
    assert_eq!((mapped.dn, mapped.missing_required), (None, vec!["cn".to_owned()]));
}

#[test]
fn a_name_is_escaped_and_can_be_excluded() {
    assert_eq!(map("", &[("Name", "#Ruiz, Zoë+ ")]).dn.unwrap(), "cn=\\23Ruiz\\2c Zoë\\2b\\20,dc=test");
    let is_excluded = |name| map("DomainExclusionList\nCN=Root, dc=test", &[("Name", name)]).is_excluded;
    assert!(is_excluded("root") && !is_excluded("x,cn=root"));
}

#[test]
fn each_broken_rule_is_reported_with_line_and_column() {
    let rules = format!("A::::x:::lower(A)\nA::::x:::A + B\nA::x\nA::::x:::'open\nA::::x:::{}", "(".repeat(9999));
    let errors = Mapping::parse(&format!("{HEAD}{rules}")).err().unwrap();
    let locations: Vec<_> =
        errors.iter().map(|error| (error.line.unwrap(), error.cause.split(':').next().unwrap())).collect();
    assert_eq!(locations, [(7, "column 10"), (8, "column 14"), (9, "column 5"), (10, "column 10"), (11, "column 43")]);
    let errors = Mapping::parse("DomainRules\nNONLDAP:dc=test:uid=%dc=test").err().unwrap();
    assert!(errors[0].to_string().starts_with("line 2: column 21: `%` must"), "{errors:?}");
}
