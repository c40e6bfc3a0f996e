//! HR's rows in PostgreSQL, to entries in OpenLDAP.

use tieline_tests::servers::{HrServer, Postgres, Slapd};

use super::DeployedStack;

pub struct Staff {
    slapd: Slapd,
    _hr: HrServer,
}

impl Staff {
    pub async fn prepare(stack: &mut DeployedStack) -> Self {
        let (slapd, hr) = (Slapd::start(false).unwrap(), HrServer::start().await.unwrap());
        hr.apply(|hr| hr.hire(7, "Ivo", "Tan", "itan@harbor.test")).await.unwrap();
        stack.write("hr.map", include_str!("../../../../cli/starter/hr.map"));
        stack.write("hr.cfg", include_str!("../../../../cli/starter/hr.cfg"));
        stack.write("hr-ca.pem", &hr.ca_pem());
        let database = stack.create_secret("hr-database", Postgres::PASSWORD).await;
        let ldap = stack.create_secret("ldap", tieline_sandbox::PASSWORD).await;
        stack.add_settings(&(hr.settings(&database) + &slapd.settings().replace("\"file:password.txt\"", &ldap)));
        stack.add_settings("[directory.leavers]\nset = { userPassword = '' }\n");
        Self { slapd, _hr: hr }
    }

    pub async fn exercise(&self, stack: &DeployedStack) {
        stack.wait_until("an imported extract", || {
            stack.run_command(&["run", "hr-extract"]);
            stack.run_command(&["run", "directory-import"]);
            stack.run_command(&["cursor", "get", "hr-extract", "last-successful"])[0]["value"] != "beginning"
        });
        assert_eq!(self.slapd.search("(uid=itan)").await.unwrap().len(), 1);
    }
}
