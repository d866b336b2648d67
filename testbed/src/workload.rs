//! The built-in workload: a small shop. Every statement that it files as a DDL job also runs on MySQL.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::timeout;

use crate::encode::{Datum, Decimal, Json, Time, TimeKind};
use crate::tidb::{Action, Column, Ddl, Index, Result, Table, TableName, Tidb, Transaction};

const DATABASE: &str = "shop";

const CREATE_CUSTOMERS: &str = "CREATE TABLE customers (id BIGINT PRIMARY KEY, \
    name VARCHAR(64) NOT NULL, city VARCHAR(64), joined DATE NOT NULL)";
const CREATE_PRODUCTS: &str = "CREATE TABLE products (\
    sku VARCHAR(16) PRIMARY KEY /*T![clustered_index] CLUSTERED */, title VARCHAR(64) NOT NULL, \
    price DECIMAL(8,2) NOT NULL, stock INT NOT NULL, details JSON)";
const CREATE_ORDERS: &str = "CREATE TABLE orders (id BIGINT PRIMARY KEY, \
    customer_id BIGINT NOT NULL, sku VARCHAR(16) NOT NULL, total DECIMAL(10,2) NOT NULL, \
    status ENUM('placed','paid','shipped') NOT NULL, placed_at DATETIME(3) NOT NULL, \
    KEY by_customer (customer_id))";

const NAMES: [&str; 6] = ["Ada", "Björn", "Chidi", "Dolores", "Emre", "芳"];
const CITIES: [&str; 5] = ["Lisbon", "Nairobi", "Osaka", "Quito", "Tromsø"];
/// SKU, title, price in cents and colour.
const PRODUCTS: [(&str, &str, i64, &str); 3] = [
    ("PADDLE-1", "Carbon paddle", 24_900, "black"),
    ("DRYBAG-20", "Dry bag, 20 litres", 2_450, "yellow"),
    ("CHART-7", "Tide chart", 899, "blue"),
];

const FULL_STOCK: i64 = 50;
/// The positions of `products.stock` and `orders.status`.
const STOCK: usize = 3;
const STATUS: usize = 4;
/// Past this many, the oldest order is deleted.
const MAX_ORDERS: usize = 20;
const STEPS_PER_DDL: u64 = 40;
/// The pause between two transactions, once the opening burst is over.
const PAUSE: Duration = Duration::from_millis(400);

/// Creates the database `shop`, makes every kind of change in it at once, and then trades until `stop` completes.
///
/// It stops between transactions, never within one.
pub async fn run(tidb: &Tidb, stop: impl Future<Output = ()>) -> Result<()> {
    let mut shop = Shop::open(tidb).await?;
    shop.add_customer().await?;
    shop.place_order().await?;
    shop.advance_order().await?;
    shop.toggle_gift_wrap().await?;
    shop.place_order().await?;
    shop.delete_order().await?;
    let (mut stop, mut steps) = (pin!(stop), 0);
    while timeout(PAUSE, &mut stop).await.is_err() {
        steps += 1;
        match shop.rng.u8(..10) {
            _ if steps % STEPS_PER_DDL == 0 => shop.toggle_gift_wrap().await?,
            _ if shop.orders.len() > MAX_ORDERS => shop.delete_order().await?,
            _ if shop.orders.is_empty() => shop.place_order().await?,
            0 => shop.add_customer().await?,
            1 => shop.delete_order().await?,
            2..=5 => shop.advance_order().await?,
            _ => shop.place_order().await?,
        }
    }
    Ok(())
}

struct Shop<'a> {
    tidb: &'a Tidb,
    rng: Rng,
    last_customer: i64,
    last_order: i64,
    products: Vec<Vec<Datum>>,
    orders: VecDeque<Vec<Datum>>,
    has_gift_wrap: bool,
}

impl<'a> Shop<'a> {
    async fn open(tidb: &'a Tidb) -> Result<Self> {
        tidb.create_database(DATABASE).await?;
        for (name, statement, definition) in definitions()? {
            tidb.execute(statement, Ddl::CreateTable(table(name), definition)).await?;
        }
        let (mut products, mut transaction) = (Vec::new(), Transaction::default());
        for (sku, title, cents, colour) in PRODUCTS {
            let details = Datum::Json(Json::from(serde_json::json!({ "colour": colour })));
            let row = vec![sku.into(), title.into(), money(cents, 8)?, FULL_STOCK.into(), details];
            transaction.insert(&table("products"), row.clone());
            products.push(row);
        }
        tidb.commit(&transaction).await?;
        Ok(Self {
            tidb,
            rng: Rng::with_seed(0),
            last_customer: 0,
            last_order: 1000,
            products,
            orders: VecDeque::new(),
            has_gift_wrap: false,
        })
    }

    async fn add_customer(&mut self) -> Result<()> {
        self.last_customer += 1;
        let [name, city] =
            [self.rng.choice(NAMES), self.rng.choice(CITIES)].map(|text| text.map_or(Datum::Null, Datum::from));
        let row = vec![self.last_customer.into(), name, city, self.now(TimeKind::Date, "%F")?];
        self.tidb.commit(Transaction::default().insert(&table("customers"), row)).await.map(drop)
    }

    /// Adds an order and takes its goods from stock, in one transaction.
    async fn place_order(&mut self) -> Result<()> {
        self.last_order += 1;
        let (choice, quantity) = (self.rng.usize(..PRODUCTS.len()), self.rng.i64(1..=3));
        let (sku, _, cents, _) = PRODUCTS[choice];
        let mut order = vec![
            self.last_order.into(),
            self.rng.i64(1..=self.last_customer).into(),
            sku.into(),
            money(cents * quantity, 10)?,
            Datum::Uint(1),
            self.now(TimeKind::DateTime, "%F %T%.3f")?,
        ];
        order.extend(self.has_gift_wrap.then(|| Datum::Int(self.rng.i64(0..=1))));
        let product = &mut self.products[choice];
        let before = product.clone();
        product[STOCK] = match product[STOCK] {
            Datum::Int(stock) if stock >= quantity => stock - quantity,
            _ => FULL_STOCK,
        }
        .into();
        let mut transaction = Transaction::default();
        transaction.insert(&table("orders"), order.clone());
        transaction.update(&table("products"), before, product.clone());
        self.orders.push_back(order);
        self.tidb.commit(&transaction).await.map(drop)
    }

    /// Pays for or ships the oldest order that has not been shipped.
    async fn advance_order(&mut self) -> Result<()> {
        for order in &mut self.orders {
            if let Datum::Uint(status @ 1..=2) = order[STATUS] {
                let before = order.clone();
                order[STATUS] = Datum::Uint(status + 1);
                let mut transaction = Transaction::default();
                transaction.update(&table("orders"), before, order.clone());
                return self.tidb.commit(&transaction).await.map(drop);
            }
        }
        self.place_order().await
    }

    async fn delete_order(&mut self) -> Result<()> {
        if let Some(order) = self.orders.pop_front() {
            self.tidb.commit(Transaction::default().delete(&table("orders"), order)).await?;
        }
        Ok(())
    }

    /// Adds the column `orders.gift_wrap`, or drops it again.
    async fn toggle_gift_wrap(&mut self) -> Result<()> {
        let name = table("orders");
        self.has_gift_wrap = !self.has_gift_wrap;
        if self.has_gift_wrap {
            let statement = "ALTER TABLE orders ADD COLUMN gift_wrap BOOLEAN NOT NULL DEFAULT 0";
            let column = required("gift_wrap", "tinyint(1)")?.added_with_default(0.into());
            let add = |orders: &mut Table| orders.columns.push(column);
            self.tidb.alter_table(statement, &name, Action::AddColumn, add).await?;
            self.orders.iter_mut().for_each(|order| order.push(0.into()));
        } else {
            let statement = "ALTER TABLE orders DROP COLUMN gift_wrap";
            let remove = |orders: &mut Table| drop(orders.columns.pop());
            self.tidb.alter_table(statement, &name, Action::DropColumn, remove).await?;
            self.orders.iter_mut().for_each(|order| drop(order.pop()));
        }
        Ok(())
    }

    fn now(&self, kind: TimeKind, format: &str) -> Result<Datum> {
        let now = jiff::Timestamp::from_millisecond(self.tidb.cluster().now().physical_ms() as i64);
        let text = now.unwrap_or_default().strftime(format).to_string();
        Ok(Datum::Time(Time::parse(kind, &text, 3)?))
    }
}

fn definitions() -> Result<[(&'static str, &'static str, Table); 3]> {
    let customers = Table::new(vec![
        required("id", "bigint")?,
        required("name", "varchar(64)")?,
        Column::new("city", "varchar(64)")?,
        required("joined", "date")?,
    ]);
    let products = Table::new(vec![
        required("sku", "varchar(16)")?,
        required("title", "varchar(64)")?,
        required("price", "decimal(8,2)")?,
        required("stock", "int")?,
        Column::new("details", "json")?,
    ]);
    let mut orders = Table::new(vec![
        required("id", "bigint")?,
        required("customer_id", "bigint")?,
        required("sku", "varchar(16)")?,
        required("total", "decimal(10,2)")?,
        required("status", "enum('placed','paid','shipped')")?,
        required("placed_at", "datetime(3)")?,
    ]);
    orders.indexes.push(Index::new("by_customer", &["customer_id"]));
    Ok([
        ("customers", CREATE_CUSTOMERS, customers.with_primary_key(&["id"])),
        ("products", CREATE_PRODUCTS, products.with_primary_key(&["sku"])),
        ("orders", CREATE_ORDERS, orders.with_primary_key(&["id"])),
    ])
}

fn required(name: &str, column_type: &str) -> Result<Column> {
    Column::new(name, column_type).map(Column::not_null)
}

fn table(name: &str) -> TableName {
    TableName::new(DATABASE, name)
}

fn money(cents: i64, precision: u8) -> Result<Datum> {
    let text = format!("{}.{:02}", cents / 100, cents % 100);
    Ok(Datum::Decimal(Decimal::new(&text, precision, 2)?))
}
