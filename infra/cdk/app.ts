// Deploys ../template.yaml with the CDK. Every resource is defined there; this app only supplies the functions' code.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { App, CfnResource, Stack } from "aws-cdk-lib";
import { Asset } from "aws-cdk-lib/aws-s3-assets";
import { CfnInclude } from "aws-cdk-lib/cloudformation-include";

const infra = join(import.meta.dirname, "..");

/** Builds one of the template's functions. */
function buildCode(stack: Stack, logicalId: string): Asset {
  const directory = mkdtempSync(join(tmpdir(), "tieline-"));
  try {
    execFileSync(join(infra, "build"), [logicalId, directory], { stdio: "inherit" });
    return new Asset(stack, `${logicalId}Code`, { path: directory });
  } finally {
    rmSync(directory, { recursive: true });
  }
}

const app = new App();
const stack = new Stack(app, app.node.tryGetContext("stack") ?? "tieline");
const template = new CfnInclude(stack, "Template", { templateFile: join(infra, "template.yaml") });

for (const resource of template.node.children) {
  if (CfnResource.isCfnResource(resource) && resource.cfnResourceType === "AWS::Serverless::Function") {
    const code = buildCode(stack, resource.node.id);
    resource.addPropertyOverride("CodeUri", { Bucket: code.s3BucketName, Key: code.s3ObjectKey });
  }
}
