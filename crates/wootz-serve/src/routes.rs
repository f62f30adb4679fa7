//! The protocol's endpoints. Every refusal, even of a path or a method, has the protocol's form.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, Path, State},
    http::{HeaderMap, Method, StatusCode, Uri, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use wootz_runtime::{Dimension, TensorInfo};

use crate::{
    Settings,
    answer::VERSION,
    body,
    elements::datatype,
    failure::{Failure, Result, json_response},
    inference,
    metrics::Report,
    model::Model,
    regions::Regions,
    request::{may_be_left_out, public},
    scheduler::Scheduler,
};

/// A registration is three short fields.
const MAX_REGISTRATION_BYTES: usize = 4096;

/// What all requests share.
pub struct Service {
    pub settings: Settings,
    pub models: BTreeMap<String, Arc<Model>>,
    pub regions: Regions,
    pub scheduler: Arc<Scheduler>,
    /// A request holds one of these from its headers until its run starts.
    pub places: Arc<Semaphore>,
}

type Shared = State<Arc<Service>>;

pub fn routes(service: Service) -> Router {
    let mut routes = Router::new()
        .route("/v2", get(server_metadata))
        .route("/v2/health/live", get(async || json_response(&json!({ "live": true }))))
        .route("/v2/health/ready", get(async || json_response(&json!({ "ready": true }))))
        .route("/metrics", get(metrics));
    for model in ["/v2/models/{model}", "/v2/models/{model}/versions/{version}"] {
        routes = routes
            .route(model, get(model_metadata))
            .route(&format!("{model}/ready"), get(model_ready))
            .route(&format!("{model}/infer"), post(infer));
    }
    for regions in ["/v2/systemsharedmemory", "/v2/systemsharedmemory/region/{region}"] {
        routes = routes
            .route(&format!("{regions}/status"), get(region_status))
            .route(&format!("{regions}/unregister"), post(unregister));
    }
    routes
        .route("/v2/systemsharedmemory/region/{region}/register", post(register))
        .fallback(async |uri: Uri| Failure::not_found(format!("there is nothing at {}", uri.path())))
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
        })
        .with_state(Arc::new(service))
}

/// The names in a request's path.
#[derive(Deserialize)]
struct Names {
    model: Option<String>,
    version: Option<String>,
    region: Option<String>,
}

impl FromRequestParts<Arc<Service>> for Names {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self> {
        let path = Path::from_request_parts(parts, service).await;
        path.map(|Path(names)| names).map_err(|rejection| Failure::bad_request(rejection.body_text()))
    }
}

impl Service {
    fn model(&self, names: Names) -> Result<&Arc<Model>> {
        let name = names.model.unwrap_or_default();
        let model = self.models.get(&name).ok_or_else(|| {
            Failure::not_found(format!("there is no model {name:?}; the server has {:?}", self.models.keys()))
        })?;
        match names.version.filter(|version| version != VERSION) {
            Some(other) => Err(Failure::not_found(format!("model {name:?} has only version {VERSION}, not {other:?}"))),
            None => Ok(model),
        }
    }
}

async fn server_metadata(State(service): Shared) -> Response {
    let mut extensions = vec!["binary_tensor_data"];
    extensions.extend(service.settings.allow_shared_memory.then_some("system_shared_memory"));
    json_response(&json!({ "name": "wootz", "version": env!("CARGO_PKG_VERSION"), "extensions": extensions }))
}

async fn model_ready(State(service): Shared, names: Names) -> Result<Response> {
    Ok(json_response(&json!({ "name": service.model(names)?.name, "ready": true })))
}

async fn model_metadata(State(service): Shared, names: Names) -> Result<Response> {
    let model = service.model(names)?;
    let list = |tensors| public(tensors).map(|(_, info)| tensor_metadata(info)).collect::<Value>();
    Ok(json_response(&json!({
        "name": model.name,
        "versions": [VERSION],
        "platform": "wootz",
        "inputs": list(&model.descriptor().inputs),
        "outputs": list(&model.descriptor().outputs),
    })))
}

fn tensor_metadata(info: &TensorInfo) -> Value {
    let size = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { json!(size) } else { json!(-1) };
    let shape: Value = info.shape.iter().map(size).collect();
    let mut metadata = json!({ "name": info.name, "datatype": datatype(info.dtype), "shape": shape });
    if may_be_left_out(info) {
        metadata["optional"] = true.into();
    }
    metadata
}

async fn infer(State(service): Shared, names: Names, headers: HeaderMap, body: Body) -> Result<Response> {
    let model = service.model(names)?;
    let response = inference::answer(&service, model, &headers, body).await.into_response();
    model.metrics.count(response.status());
    Ok(response)
}

async fn metrics(State(service): Shared) -> impl IntoResponse {
    let report = Report {
        models: service.models.values().map(|model| (model.name.as_str(), &model.metrics)).collect(),
        queued: service.settings.max_queue.get() - service.places.available_permits(),
        running: service.scheduler.running(),
    };
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], report.to_string())
}

async fn register(State(service): Shared, names: Names, headers: HeaderMap, body: Body) -> Result<Response> {
    service.regions.check_allowed()?;
    body::check_announced(&headers, &body, MAX_REGISTRATION_BYTES)?;
    let json = body::receive(&headers, body, MAX_REGISTRATION_BYTES).await?.json;
    let registration = serde_json::from_slice(&json);
    let registration = registration.map_err(|error| Failure::bad_request(format!("malformed request: {error}")))?;
    service.regions.register(names.region.unwrap_or_default(), registration)?;
    Ok(json_response(&json!({})))
}

async fn unregister(State(service): Shared, names: Names) -> Result<Response> {
    service.regions.unregister(names.region.as_deref())?;
    Ok(json_response(&json!({})))
}

async fn region_status(State(service): Shared, names: Names) -> Result<Response> {
    Ok(json_response(&service.regions.status(names.region.as_deref())?))
}
