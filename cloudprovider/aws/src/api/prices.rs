//! The Pricing API's on-demand prices, and EC2's Spot prices.

use std::collections::BTreeMap;
use std::time::SystemTime;

use aws_sdk_pricing::types::{Filter, FilterType};
use serde::Deserialize;
use tideline_cloudprovider::{CloudError, Price};

use super::Api;

/// For up to this many types, each is asked about by name. For more, listing the region takes fewer calls.
const MOST_BY_NAME: usize = 16;
const TYPES_PER_CALL: usize = 100;

/// The region whose Pricing endpoint serves this one.
pub(super) fn pricing_region(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "cn-northwest-1",
        Some("ap") => "ap-south-1",
        Some("eu") => "eu-central-1",
        _ => "us-east-1",
    }
}

impl Api {
    pub async fn on_demand_prices(&self, instance_types: &[String]) -> Result<Vec<Price>, CloudError> {
        let by_name = instance_types.len() <= MOST_BY_NAME;
        let names = if by_name { instance_types.iter().map(Some).collect() } else { vec![None] };
        let mut prices = Vec::new();
        for name in names {
            let terms = [
                ("regionCode", self.region.as_str()),
                ("operatingSystem", "Linux"),
                ("preInstalledSw", "NA"),
                ("capacitystatus", "Used"),
                ("marketoption", "OnDemand"),
            ];
            let filter =
                |(field, value)| Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build().ok();
            let filters = terms.into_iter().chain(name.map(|name| ("instanceType", name.as_str()))).filter_map(filter);
            let request = self.pricing.get_products().service_code("AmazonEC2").set_filters(Some(filters.collect()));
            let found = self.list(
                "pricing:GetProducts",
                |token| request.clone().set_next_token(token).send(),
                |page| {
                    (page.price_list().iter().filter_map(|product| read_product(product)).collect(), page.next_token)
                },
            );
            prices
                .extend(found.await?.into_iter().filter(|price: &Price| instance_types.contains(&price.instance_type)));
        }
        Ok(prices)
    }

    pub async fn spot_prices(&self, instance_types: &[String]) -> Result<Vec<Price>, CloudError> {
        let mut prices = Vec::new();
        for batch in instance_types.chunks(TYPES_PER_CALL) {
            // From now on, the history is the one price that holds in each zone.
            let request = self.ec2.describe_spot_price_history().start_time(SystemTime::now().into());
            let request = request.product_descriptions("Linux/UNIX").product_descriptions("Linux/UNIX (Amazon VPC)");
            let request = request.set_instance_types(Some(batch.iter().map(|name| name.as_str().into()).collect()));
            let found = self.list(
                "ec2:DescribeSpotPriceHistory",
                |token| request.clone().set_next_token(token).send(),
                |page| (page.spot_price_history.unwrap_or_default(), page.next_token),
            );
            let mut found = found.await?;
            found.sort_by_key(|quote| quote.timestamp);
            prices.extend(found.into_iter().filter_map(|quote| {
                let (instance_type, per_hour) =
                    (quote.instance_type?.as_str().to_owned(), quote.spot_price?.parse().ok()?);
                Some(Price { instance_type, zone: quote.availability_zone?, per_hour })
            }));
        }
        Ok(prices)
    }
}

/// `None` for a product that is no shared instance, or has no price. Bare metal is listed as dedicated alone.
fn read_product(json: &str) -> Option<Price> {
    #[derive(Deserialize)]
    struct Listing {
        product: Product,
        terms: Terms,
    }
    #[derive(Deserialize)]
    struct Product {
        attributes: Attributes,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Attributes {
        instance_type: String,
        tenancy: Option<String>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Terms {
        on_demand: BTreeMap<String, Term>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Term {
        price_dimensions: BTreeMap<String, Dimension>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Dimension {
        /// By currency, of which a region has one.
        price_per_unit: BTreeMap<String, String>,
    }
    let Listing { product: Product { attributes }, terms } = serde_json::from_str(json).ok()?;
    let is_usual = match attributes.tenancy.as_deref() {
        Some("Dedicated") => attributes.instance_type.contains(".metal"),
        tenancy => tenancy.is_none_or(|tenancy| tenancy == "Shared"),
    };
    let dimensions = terms.on_demand.values().flat_map(|term| term.price_dimensions.values());
    let mut amounts =
        dimensions.flat_map(|it| it.price_per_unit.values()).filter_map(|amount| amount.parse::<f64>().ok());
    let per_hour = amounts.find(|amount| *amount > 0.0).filter(|_| is_usual)?;
    Some(Price { instance_type: attributes.instance_type, zone: String::new(), per_hour })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_usual_tenancy_has_a_price() {
        let price = |instance_type: &str, tenancy: &str, amount: &str| {
            let term = json!({"priceDimensions": {"rate": {"pricePerUnit": {"USD": amount}}}});
            let product = json!({"attributes": {"instanceType": instance_type, "tenancy": tenancy}});
            read_product(&json!({"product": product, "terms": {"OnDemand": {"term": term}}}).to_string())
                .map(|it| it.per_hour)
        };
        assert_eq!(price("m5.large", "Shared", "0.0960000000"), Some(0.096));
        assert_eq!(price("m5.metal", "Dedicated", "4.608"), Some(4.608));
        assert_eq!(
            [
                price("m5.large", "Dedicated", "0.1"),
                price("m5.large", "Host", "1"),
                price("m5.large", "Shared", "0.00")
            ],
            [None; 3]
        );
    }
}
