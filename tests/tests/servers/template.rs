//! The template under SAM's linter and the CDK app.

use std::fs;

use tieline_tests::servers::{Infra, repository};

#[test]
fn sam_finds_no_error_in_the_template() {
    Infra::new().unwrap().validate().unwrap();
}

#[test]
fn the_cdk_app_adds_the_code_and_changes_nothing_else() {
    let infra = Infra::new().unwrap();
    let assembly = infra.synthesize().unwrap();
    let (source, synthesized) = (
        infra.read(&repository().join("infra/template.yaml")).unwrap(),
        infra.read(&assembly.join("tieline.template.json")).unwrap(),
    );

    for (id, resource) in source["Resources"].as_object().unwrap() {
        let mut synthesized = synthesized["Resources"][id].clone();
        if resource["Type"] == "AWS::Serverless::Function" {
            let code = synthesized["Properties"].as_object_mut().unwrap().remove("CodeUri").unwrap();
            let asset = assembly.join(format!("asset.{}", code["Key"].as_str().unwrap().trim_end_matches(".zip")));
            let name = resource["Properties"]["FunctionName"]["Fn::Sub"].as_str().unwrap();
            let name = name.trim_start_matches("${AWS::StackName}-").trim_end_matches("-hr");
            assert!(fs::read_to_string(asset.join("bootstrap")).unwrap().ends_with(&format!("/{name}'\n")), "{id}");
        }
        assert_eq!(synthesized, *resource, "{id}");
    }
    for section in ["Transform", "Conditions", "Globals", "Outputs"] {
        assert_eq!(synthesized[section], source[section], "{section}");
    }
}
