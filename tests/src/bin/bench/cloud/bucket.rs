//! S3, over the local files.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use quick_xml::escape::escape;
use tieline_shared::platform::{Etag, FileInfo, Overwrite};

use super::{Services, build_error_response, header};

pub async fn call(
    State(services): State<Arc<Services>>,
    Path(path): Path<String>,
    Query(query): Query<HashMap<String, String>>,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let (files, key) = (&services.platform.files, get_object_key(&path));
    let source = header(&headers, "x-amz-copy-source");
    let done_or_stale = |is_done, reply: &'static str| match is_done {
        true => reply.into_response(),
        false => build_s3_error(StatusCode::PRECONDITION_FAILED, "PreconditionFailed"),
    };
    match method {
        Method::GET | Method::HEAD if !key.is_empty() => services.bill.lock().bucket_reads += 1,
        Method::DELETE => {}
        _ => services.bill.lock().bucket_writes += 1,
    }
    let result = async {
        Ok(match method {
            Method::GET if key.is_empty() => {
                let listed = files.list(query.get("prefix").map_or("", String::as_str)).await?;
                format!(
                    "<ListBucketResult>{}</ListBucketResult>",
                    listed.iter().map(format_list_entry).collect::<String>()
                )
                .into_response()
            }
            Method::GET | Method::HEAD => match files.open(key).await? {
                Some(mut file) => {
                    let mut content = Vec::new();
                    file.content.read_to_end(&mut content)?;
                    ([("etag", file.etag.0)], content).into_response()
                }
                None => build_s3_error(StatusCode::NOT_FOUND, "NoSuchKey"),
            },
            Method::PUT if source.is_empty() => {
                let overwrite =
                    if headers.contains_key("if-none-match") { Overwrite::Never } else { Overwrite::Always };
                let is_chunked = header(&headers, "content-encoding") == "aws-chunked";
                done_or_stale(
                    files.write(key, if is_chunked { decode_chunks(&body)? } else { body }, overwrite).await?,
                    "",
                )
            }
            Method::PUT => {
                let etag = Etag(header(&headers, "x-amz-copy-source-if-match").into());
                done_or_stale(files.copy(get_object_key(source), &etag, key).await?, "<CopyObjectResult/>")
            }
            Method::DELETE => {
                let etag = headers.contains_key("if-match").then(|| Etag(header(&headers, "if-match").into()));
                done_or_stale(files.delete(key, etag.as_ref()).await?, "")
            }
            other => bail!("S3's {other} is not implemented"),
        })
    };
    result.await.unwrap_or_else(build_error_response)
}

fn get_object_key(path: &str) -> &str {
    path.split_once('/').map_or("", |(_bucket, key)| key)
}

fn format_list_entry(FileInfo { key, size, modified, etag }: &FileInfo) -> String {
    let (key, etag) = (escape(key), escape(&etag.0));
    format!(
        "<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>{modified:.3}</LastModified><ETag>{etag}</ETag></Contents>"
    )
}

fn build_s3_error(status: StatusCode, code: &str) -> Response {
    (status, format!("<Error><Code>{code}</Code></Error>")).into_response()
}

/// A streamed body comes in chunks, each behind a line that begins with its length.
fn decode_chunks(mut rest: &[u8]) -> Result<Bytes> {
    let mut content = Vec::with_capacity(rest.len());
    loop {
        let (line, after) =
            rest.split_at(rest.iter().position(|&byte| byte == b'\n').context("a chunk is truncated")? + 1);
        let length = usize::from_str_radix(str::from_utf8(line)?.split([';', '\r']).next().unwrap_or_default(), 16)?;
        if length == 0 {
            return Ok(content.into());
        }
        content.extend_from_slice(&after[..length]);
        rest = &after[length + 2..];
    }
}
