//! Reads a Kafka topic from given offsets. It joins no consumer group, as the offsets are nyala's own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::{AutoOffsetReset, Consumer, IsolationLevel, TopicPartition};
use krafka::{Kafka, KrafkaError};
use nyala_catalog::{KafkaSource, SaslLogin};
use nyala_engine::Event;
use tokio::time::timeout;

/// A batch is ended once it has so much.
const BATCH_BYTES: usize = 32 << 20;
/// Asked of a broker at once. It is compressed, and may be many times as large here.
const FETCH_BYTES: i32 = 4 << 20;
const PARTITIONS_MAX_AGE: Duration = Duration::from_secs(10);
const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("Kafka: {0}")]
    Kafka(#[from] KrafkaError),
    #[error("Kafka did not answer within {} seconds", MAX_WAIT.as_secs())]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error("Kafka does not serve partition {0}. The coordinator's log has its answers")]
    Unserved(i32),
    #[error("Kafka has no topic '{0}'")]
    NoTopic(String),
    #[error(
        "Partition {0} ends before the job's offset {1}. If the topic was made anew, drop the job and create it again"
    )]
    Rewound(i32, i64),
    #[error("Could not read '{0}': {1}")]
    File(String, std::io::Error),
    #[error(transparent)]
    Engine(#[from] nyala_engine::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// By partition.
type Offsets = BTreeMap<i32, i64>;

#[derive(Default)]
pub(crate) struct Batch {
    /// Those of each partition are in order.
    pub events: Vec<Event>,
    /// Whether it may have left some for the next.
    pub is_full: bool,
}

pub(crate) struct Topic {
    source: KafkaSource,
    consumer: Consumer,
    batch_events: usize,
    listed: Option<Instant>,
    /// The offsets of the partitions that had events at the last listing, but had given none of late.
    stuck: Offsets,
}

impl Topic {
    pub async fn connect(source: KafkaSource, batch_events: usize) -> Result<Self> {
        let kafka = Kafka::builder(source.brokers.join(",")).client_id("nyala");
        let kafka = kafka.metadata_max_age(PARTITIONS_MAX_AGE / 2);
        let kafka = timeout(MAX_WAIT, kafka.security(security(&source)?).connect()).await??;
        let consumer = kafka
            .consumer_without_group()
            .isolation_level(IsolationLevel::ReadCommitted)
            .auto_offset_reset(AutoOffsetReset::None)
            .fetch_max_bytes(FETCH_BYTES)
            .max_poll_records(batch_events as i32)
            .max_buffered_records(0)
            .lag_staleness_threshold(PARTITIONS_MAX_AGE)
            .metrics_push(false);
        Ok(Self {
            source,
            consumer: consumer.build().await?,
            batch_events,
            listed: None,
            stuck: Offsets::new(),
        })
    }

    /// Reads on from the `offsets` to where the partitions now end, or until the batch is full. It moves
    /// them past what it gives, and notes those `ends`. After an error, the topic is of no more use.
    pub async fn read(&mut self, offsets: &mut Offsets, ends: &mut Offsets) -> Result<Batch> {
        if self.listed.is_none_or(|listed| listed.elapsed() > PARTITIONS_MAX_AGE) {
            timeout(MAX_WAIT, self.find_partitions(offsets)).await??;
            timeout(MAX_WAIT, self.check_served()).await??;
        }
        let (mut batch, mut bytes, mut goals) = (Batch::default(), 0, Offsets::new());
        loop {
            let events = timeout(MAX_WAIT, self.fetch(offsets)).await??;
            bytes +=
                events.iter().flat_map(|event| &event.json).map(|json| json.len()).sum::<usize>();
            batch.events.extend(events);
            batch.is_full = bytes >= BATCH_BYTES || batch.events.len() >= self.batch_events;
            let mut is_behind = false;
            for (TopicPartition { partition, .. }, lag) in self.consumer.lag().await {
                let Some(next) = lag.position else { continue };
                let before = offsets.insert(partition, next).unwrap_or(next);
                // The client itself goes back to the end of a log that has become shorter.
                if next < before {
                    return Err(Error::Rewound(partition, before));
                }
                if let Some(end) = lag.last_stable_offset.or(lag.high_watermark) {
                    ends.insert(partition, end);
                    is_behind |= next < *goals.entry(partition).or_insert(end) && next > before;
                }
            }
            if batch.is_full || !is_behind {
                return Ok(batch);
            }
        }
    }

    /// A partition that is added later is read from its start.
    async fn find_partitions(&mut self, offsets: &mut Offsets) -> Result<()> {
        let KafkaSource { topic, starts_at_end, .. } = &self.source;
        let starts_at_end = *starts_at_end && offsets.is_empty();
        let found = self.consumer.fetch_metadata(Some(topic)).await?.topics.pop();
        let numbers = Vec::from_iter(
            found.ok_or_else(|| Error::NoTopic(topic.clone()))?.partitions.into_keys(),
        );
        let known = self.consumer.assignment().await.remove(topic).unwrap_or_default();
        self.consumer.assign(topic, numbers.clone()).await?;
        for number in numbers.into_iter().filter(|number| !known.contains(number)) {
            let (first, end) = self.consumer.fetch_watermarks(topic, number).await?;
            let offset = offsets.entry(number).or_insert(if starts_at_end { end } else { first });
            self.consumer.seek(topic, number, *offset).await?;
        }
        self.listed = Some(Instant::now());
        Ok(())
    }

    /// The client only logs a fetch that fails, and a broker also leaves out a partition that is idle.
    async fn check_served(&mut self) -> Result<()> {
        let stuck_before = std::mem::take(&mut self.stuck);
        for (TopicPartition { topic, partition, .. }, lag) in self.consumer.lag().await {
            if let Some(offset) = lag.position.filter(|_| lag.stale)
                && self.consumer.fetch_watermarks(&topic, partition).await?.1 > offset
            {
                if stuck_before.get(&partition) == Some(&offset) {
                    return Err(Error::Unserved(partition));
                }
                self.stuck.insert(partition, offset);
            }
        }
        Ok(())
    }

    /// It does not wait for events.
    async fn fetch(&self, offsets: &Offsets) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        match self.consumer.poll(Duration::ZERO).await {
            Ok(records) => events.extend(records.into_iter().map(|record| Event {
                partition: record.partition,
                offset: record.offset,
                json: record.value.ok_or_else(|| "It has no value".to_owned()),
            })),
            Err(KrafkaError::NoOffset { partitions }) => {
                for (topic, partition) in partitions {
                    let offset = offsets.get(&partition).copied().unwrap_or_default();
                    let (first, _) = self.consumer.fetch_watermarks(&topic, partition).await?;
                    if first <= offset {
                        return Err(Error::Rewound(partition, offset));
                    }
                    self.consumer.seek(&topic, partition, first).await?;
                    let reason = format!(
                        "Kafka deleted the events from this offset to {} before they were loaded",
                        first - 1
                    );
                    events.push(Event { partition, offset, json: Err(reason) });
                }
            }
            Err(error) => return Err(error.into()),
        }
        Ok(events)
    }
}

fn security(source: &KafkaSource) -> Result<AuthConfig> {
    let login = source.login.as_ref().map_or(Ok(AuthConfig::plaintext()), sasl)?;
    Ok(match &source.authority_file {
        _ if !source.uses_tls => login,
        Some(path) => login.with_tls(TlsConfig::new().with_ca_cert(path)),
        None => login.with_tls(TlsConfig::new().with_native_roots()),
    })
}

fn sasl(SaslLogin { mechanism, user, password_file }: &SaslLogin) -> Result<AuthConfig> {
    let password = std::fs::read_to_string(password_file)
        .map_err(|error| Error::File(password_file.clone(), error))?;
    let password = password.trim_end_matches(['\r', '\n']);
    Ok(match mechanism.as_str() {
        "SCRAM-SHA-256" => AuthConfig::sasl_scram_sha256(user, password),
        "SCRAM-SHA-512" => AuthConfig::sasl_scram_sha512(user, password),
        _ => AuthConfig::sasl_plain(user, password),
    })
}
