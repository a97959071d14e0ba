//! The pages of sagas.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use surehop_consumer::{SagaFilter, SagaInstance};

use super::format::query;
use super::frame::Frame;
use super::page::{DetailPage, Page, link_to_story, render};
use super::params::Params;
use super::refusal::Refusal;
use super::servers::Servers;
use super::view::PAGE_SIZE;
use crate::internal::{Detail, relative, saga_progress};

/// The page's text gives this figure.
const STUCK: Duration = Duration::from_secs(3600);

#[derive(Template)]
#[template(path = "sagas.html")]
struct Sagas {
    frame: Frame,
    which: Which,
    instances: Vec<SagaInstance>,
    next_page: Option<String>,
}

/// In a list, `saga` and `key` name the instance after which it begins.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Which {
    search: String,
    stuck: bool,
    saga: String,
    key: String,
}

pub(super) async fn list(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Params(which): Params<Which>,
) -> Page {
    let mut filter = SagaFilter::new().after(&which.saga, &which.key);
    if !which.search.trim().is_empty() {
        filter = filter.key(which.search.trim()).with_completed();
    }
    if which.stuck {
        filter = filter.stuck_for(STUCK);
    }
    let mut instances = servers.sagas()?.list(&filter, PAGE_SIZE + 1).await?;
    let has_more = instances.len() > PAGE_SIZE;
    instances.truncate(PAGE_SIZE);
    let next_page = instances.last().filter(|_| has_more).map(|last| {
        query(&Which { saga: last.saga.clone(), key: last.key.clone(), ..which.clone() })
    });
    render(&Sagas { frame: frame.titled("Sagas", "/sagas"), which, instances, next_page })
}

fn link_to(instance: &SagaInstance) -> String {
    format!("/saga{}", query(&[("saga", &instance.saga), ("key", &instance.key)]))
}

pub(super) async fn detail(
    frame: Frame,
    State(servers): State<Arc<Servers>>,
    Params(Which { saga, key, .. }): Params<Which>,
) -> Page {
    let found = servers.sagas()?.find(&saga, &key).await?;
    let instance = found.ok_or_else(|| Refusal::missing("This saga has no such instance."))?;
    render(&DetailPage {
        frame: frame.titled(format!("{saga} {key}"), "/sagas").below("/sagas".into()),
        detail: Detail::of_saga(&instance),
        buttons: Vec::new(),
        links: link_to_story(&key).into_iter().collect(),
    })
}
