//! The real template, deployed by SAM into a MiniStack that enforces its roles, and operated with `tieline --stack`.
//!
//! A deploy is slow, so there is one test. A family of flows is a module: `prepare` adds its settings and secrets before
//! they are pushed, and `exercise` takes its steps.

mod account;
mod clairvia;
mod customer;
mod deployed;
mod directory;
mod hcm;

use customer::Customer;
use deployed::DeployedStack;

#[tokio::test]
async fn the_deployed_template_does_the_work_within_its_roles() {
    let mut stack = DeployedStack::new().await;
    let customer = Customer::prepare(&mut stack).await;
    let changes = hcm::Changes::prepare(&mut stack).await;
    let people = clairvia::People::prepare(&mut stack).await;
    let staff = directory::Staff::prepare(&mut stack).await;
    stack.push_settings();

    customer.exercise(&stack).await;
    changes.exercise(&stack);
    people.exercise(&stack).await;
    staff.exercise(&stack).await;

    let records = stack.run_command(&["audit"]);
    assert!(records[0]["who"].as_str().unwrap().starts_with("arn:aws:"), "{records}");

    account::check_names_a_low_concurrency_quota(&stack).await;
    account::a_second_stack_is_independent_and_can_be_narrowed(&stack).await;

    // This one damages the stack, so it comes last.
    customer.is_not_texted_without_a_permission(&stack).await;
}
