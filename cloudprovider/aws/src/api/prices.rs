//! The Pricing API's on-demand prices, and EC2's Spot prices.

use std::collections::BTreeMap;
use std::time::SystemTime;

use aws_sdk_pricing::types::{Filter, FilterType};
use serde::Deserialize;
use tideline_cloudprovider::{CloudError, CloudErrorKind, Price};

use super::Api;

/// For up to this many types, each is asked about by name. For more, listing the region takes fewer calls.
const MAX_TYPES_BY_NAME: usize = 16;
const TYPES_PER_CALL: usize = 100;

/// Returns the region whose Pricing endpoint serves this region. Credentials are valid in one partition only, and
/// GovCloud's partition has no such endpoint.
pub(super) fn pricing_region(region: &str) -> Option<&'static str> {
    match Vec::from_iter(region.split('-'))[..] {
        ["us", "gov", ..] => None,
        ["us", "iso", ..] => Some("us-iso-east-1"),
        ["us", "isob", ..] => Some("us-isob-east-1"),
        ["us", "isof", ..] => Some("us-isof-south-1"),
        ["eu", "isoe", ..] => Some("eu-isoe-west-1"),
        ["eusc", ..] => Some("eusc-de-east-1"),
        ["cn", ..] => Some("cn-northwest-1"),
        ["ap", ..] => Some("ap-south-1"),
        ["eu", ..] => Some("eu-central-1"),
        _ => Some("us-east-1"),
    }
}

/// China bills in yuan, and the European Sovereign Cloud in euros.
fn is_billed_in_dollars(region: &str) -> bool {
    !matches!(region.split('-').next(), Some("cn" | "eusc"))
}

/// One product of the Pricing API.
struct Offer {
    price: Price,
    currency: String,
    is_shared: bool,
}

impl Api {
    pub async fn on_demand_prices(&self, instance_types: &[String]) -> Result<Vec<Price>, CloudError> {
        if !self.has_price_list {
            return Err(CloudError::new(
                CloudErrorKind::Rejected,
                format!("AWS has no Pricing API for {}", self.region),
            ));
        }
        // `None` lists every type in the region.
        let by_name = instance_types.len() <= MAX_TYPES_BY_NAME;
        let names = if by_name { instance_types.iter().map(Some).collect() } else { vec![None] };
        let mut offers = Vec::new();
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
            let is_wanted = |offer: &Offer| instance_types.contains(&offer.price.instance_type);
            offers.extend(found.await?.into_iter().filter(is_wanted));
        }
        Ok(one_price_for_each_type(offers))
    }

    pub async fn spot_prices(&self, instance_types: &[String]) -> Result<Vec<Price>, CloudError> {
        // Spot prices in another currency are usable only if AWS's on-demand prices can be read too. Otherwise they
        // would be compared with the built-in prices, which are in dollars.
        if !is_billed_in_dollars(&self.region) {
            self.on_demand_prices(&instance_types[..instance_types.len().min(1)]).await?;
        }
        let mut prices = Vec::new();
        for batch in instance_types.chunks(TYPES_PER_CALL) {
            // A history that starts now holds only the current price in each zone.
            let request = self.ec2.describe_spot_price_history().start_time(SystemTime::now().into());
            let request = request.product_descriptions("Linux/UNIX").product_descriptions("Linux/UNIX (Amazon VPC)");
            let request = request.set_instance_types(Some(batch.iter().map(|name| name.as_str().into()).collect()));
            let found = self.list(
                "ec2:DescribeSpotPriceHistory",
                |token| request.clone().set_next_token(token).send(),
                |page| (page.spot_price_history.unwrap_or_default(), page.next_token),
            );
            let mut found = found.await?;
            found.sort_by_key(|entry| entry.timestamp);
            prices.extend(found.into_iter().filter_map(|entry| {
                let instance_type = entry.instance_type?.as_str().to_owned();
                let per_hour = entry.spot_price?.parse().ok()?;
                Some(Price { instance_type, zone: entry.availability_zone?, per_hour })
            }));
        }
        Ok(prices)
    }
}

/// Keeps one price for each type, all in one currency. A type's shared price wins over its dedicated one.
fn one_price_for_each_type(mut offers: Vec<Offer>) -> Vec<Price> {
    let currency = offers.iter().map(|offer| &offer.currency).min().cloned().unwrap_or_default();
    offers.retain(|offer| offer.currency == currency);
    offers.sort_by_key(|offer| offer.is_shared);
    let by_type = offers.into_iter().map(|offer| (offer.price.instance_type.clone(), offer.price));
    by_type.collect::<BTreeMap<_, _>>().into_values().collect()
}

/// Parses one product. Returns `None` unless it has a price and shared tenancy, or is bare metal, which may be listed
/// only as dedicated.
fn read_product(json: &str) -> Option<Offer> {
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
        /// The amounts by currency. A region has only one.
        price_per_unit: BTreeMap<String, String>,
    }
    let Listing { product: Product { attributes }, terms } = serde_json::from_str(json).ok()?;
    let tenancy = attributes.tenancy.as_deref().unwrap_or("Shared");
    let is_shared = tenancy == "Shared";
    let is_dedicated_metal = tenancy == "Dedicated" && attributes.instance_type.contains(".metal");
    if !is_shared && !is_dedicated_metal {
        return None;
    }
    let dimensions = terms.on_demand.values().flat_map(|term| term.price_dimensions.values());
    let amounts = dimensions.flat_map(|dimension| &dimension.price_per_unit);
    let mut amounts = amounts.filter_map(|(currency, amount)| Some((currency.clone(), amount.parse::<f64>().ok()?)));
    let (currency, per_hour) = amounts.find(|(_, amount)| *amount > 0.0)?;
    let price = Price { instance_type: attributes.instance_type, zone: String::new(), per_hour };
    Some(Offer { price, currency, is_shared })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn product(instance_type: &str, tenancy: &str, currency: &str, amount: &str) -> Option<Offer> {
        let term = json!({"priceDimensions": {"rate": {"pricePerUnit": {currency: amount}}}});
        let product = json!({"attributes": {"instanceType": instance_type, "tenancy": tenancy}});
        read_product(&json!({"product": product, "terms": {"OnDemand": {"term": term}}}).to_string())
    }

    fn amounts(products: impl IntoIterator<Item = Option<Offer>>) -> Vec<f64> {
        one_price_for_each_type(products.into_iter().flatten().collect()).iter().map(|price| price.per_hour).collect()
    }

    #[test]
    fn only_the_usual_tenancy_has_a_price() {
        assert_eq!(amounts([product("m5.large", "Shared", "USD", "0.0960000000")]), [0.096]);
        assert_eq!(amounts([product("m5.metal", "Dedicated", "USD", "4.608")]), [4.608]);
        for (tenancy, amount) in [("Dedicated", "0.1"), ("Host", "1"), ("Shared", "0.00")] {
            assert!(product("m5.large", tenancy, "USD", amount).is_none(), "{tenancy} at {amount}");
        }
    }

    #[test]
    fn bare_metal_takes_its_shared_price_whichever_comes_first() {
        let shared = || product("c6g.metal", "Shared", "USD", "2.176");
        let dedicated = || product("c6g.metal", "Dedicated", "USD", "2.3066");
        assert_eq!(amounts([shared(), dedicated()]), [2.176]);
        assert_eq!(amounts([dedicated(), shared()]), [2.176]);
    }

    #[test]
    fn a_list_never_mixes_currencies() {
        let mixed = [product("c5.large", "Shared", "USD", "0.085"), product("m5.large", "Shared", "CNY", "0.678")];
        assert_eq!(amounts(mixed), [0.678]);
    }

    #[test]
    fn prices_are_asked_for_within_the_regions_own_partition() {
        for (region, endpoint) in [
            ("us-west-2", Some("us-east-1")),
            ("eu-west-1", Some("eu-central-1")),
            ("cn-north-1", Some("cn-northwest-1")),
            ("eusc-de-east-1", Some("eusc-de-east-1")),
            ("us-iso-west-1", Some("us-iso-east-1")),
            ("us-isob-east-1", Some("us-isob-east-1")),
            ("us-isof-east-1", Some("us-isof-south-1")),
            ("eu-isoe-west-1", Some("eu-isoe-west-1")),
            ("us-gov-west-1", None),
        ] {
            assert_eq!(pricing_region(region), endpoint, "{region}");
        }
    }
}
