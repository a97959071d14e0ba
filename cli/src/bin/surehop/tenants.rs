//! The flags for limits that each tenant has by itself.

use std::collections::HashSet;
use std::fmt::Display;
use std::str::FromStr;

use anyhow::ensure;
use clap::Args;
use surehop_consumer::{Rate, Tenants};

use crate::limit::Sharing;

#[derive(Args)]
#[command(next_help_heading = "Tenants")]
pub struct PerTenant {
    /// Each value of this header is a tenant, and has --limit to itself
    #[arg(long, value_name = "HEADER", conflicts_with_all = ["ordered", "hold_key"])]
    limit_by: Option<String>,
    /// Another rate for one tenant; may be repeated
    #[arg(long, value_name = "TENANT=N/D", requires = "limit_by", value_parser = named::<Rate>)]
    limit_for: Vec<(String, Rate)>,
    /// The most commands or requests that run at once for one tenant
    #[arg(long, value_name = "N", requires = "limit_by")]
    tenant_concurrency: Option<usize>,
    /// Another such cap for one tenant; may be repeated
    #[arg(long, value_name = "TENANT=N", requires = "limit_by", value_parser = named::<usize>)]
    concurrency_for: Vec<(String, usize)>,
}

impl PerTenant {
    /// `None` without `--limit-by`.
    pub fn tenants(
        self,
        rate: Option<Rate>,
        sharing: Option<&Sharing>,
    ) -> anyhow::Result<Option<Tenants>> {
        let Some(header) = self.limit_by else { return Ok(None) };
        let has_overrides = !self.limit_for.is_empty() || !self.concurrency_for.is_empty();
        ensure!(
            rate.is_some() || self.tenant_concurrency.is_some() || has_overrides,
            "--limit-by needs --limit or --tenant-concurrency"
        );
        ensure!(
            are_distinct(&self.limit_for) && are_distinct(&self.concurrency_for),
            "--limit-for or --concurrency-for names one tenant twice"
        );
        let mut tenants = Tenants::by_header(header);
        if let Some(rate) = rate {
            tenants = tenants.rate(rate);
        }
        if let Some(handlers) = self.tenant_concurrency {
            tenants = tenants.concurrency(handlers);
        }
        for (tenant, rate) in self.limit_for {
            tenants = tenants.rate_for(tenant, rate);
        }
        for (tenant, handlers) in self.concurrency_for {
            tenants = tenants.concurrency_for(tenant, handlers);
        }
        if let Some(Sharing { redis, name }) = sharing {
            tenants = tenants.shared(redis, *name);
        }
        Ok(Some(tenants))
    }
}

fn are_distinct<T>(overrides: &[(String, T)]) -> bool {
    HashSet::<_>::from_iter(overrides.iter().map(|(tenant, _)| tenant)).len() == overrides.len()
}

fn named<T: FromStr<Err: Display>>(text: &str) -> Result<(String, T), String> {
    let (tenant, value) = text.rsplit_once('=').ok_or("it must look like TENANT=VALUE")?;
    Ok((tenant.to_owned(), value.trim().parse().map_err(|error: T::Err| error.to_string())?))
}
