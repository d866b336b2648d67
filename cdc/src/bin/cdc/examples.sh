# Print five seconds of a small shop's changes.
cdc playground

# Keep it running, with its console at http://127.0.0.1:8300/.
cdc playground --duration 0s --port 8300 > /dev/null

# Copy the tables to MySQL, then follow their changes. The same command resumes.
cdc run --pd http://pd:2379 --data-dir ./cdc-data --initial-snapshot \
  --sink-uri mysql://user:password@replica:3306/

# Send the changes from now on to Kafka.
cdc run --pd http://pd:2379 --data-dir ./cdc-kafka \
  --sink-uri 'kafka://broker:9092/changes?protocol=canal-json'

# Print the changes of the tables that a file selects.
cdc run --pd http://pd:2379 --data-dir ./cdc-stdout --config shop.toml \
  --sink-uri 'stdout://?protocol=canal-json'

# Check a replica.
cdc verify --pd http://pd:2379 --sink-uri mysql://user:password@replica:3306/

# Check the tables that a changefeed's file selects, and write the SQL that repairs them.
cdc verify --pd http://pd:2379 --sink-uri mysql://user:password@replica:3306/ \
  --config shop.toml --repair-sql repair.sql

# Run a node that only this machine can reach.
cdc server --pd http://pd:2379 --data-dir ./cdc-node

# Run one of several. Without TLS, whoever reaches the port can do anything.
cdc server --pd http://pd:2379 --data-dir /data/cdc \
  --addr 0.0.0.0:8300 --advertise-addr cdc-1:8300

# Copy the tables to MySQL, then follow their changes.
cdc cli changefeed create -c shop --initial-snapshot --wait \
  --sink-uri mysql://user:password@replica:3306/

# Send the changes of the tables that a file selects to Kafka, asking another node.
cdc cli changefeed create -c orders --server cdc-1:8300 --config shop.toml \
  --sink-uri 'kafka://broker:9092/orders?protocol=canal-json'

# Show each changefeed's state and checkpoint.
cdc cli changefeed list

# Show one changefeed with its settings.
cdc cli changefeed query -c shop

# Stop writing, for example before an update.
cdc cli changefeed pause -c shop

# Lay a file over a paused changefeed's settings.
cdc cli changefeed update -c shop --config shop.toml

# Go on from the checkpoint.
cdc cli changefeed resume -c shop

# Go on from now, and lose the changes since the checkpoint.
cdc cli changefeed resume -c shop --overwrite-checkpoint-ts now

# Print the lag every 5 seconds.
cdc cli changefeed statistics -c shop -I 5

# Find out why it lags.
cdc cli changefeed why -c shop

# Leave out the DDL whose commit ts `why` gives.
cdc cli changefeed skip -c shop --ddl 471634021946163201

# Follow the copy that is under way.
cdc cli changefeed snapshot -c shop

# Empty one table downstream, and copy it again.
cdc cli changefeed snapshot -c shop --schema shop --table orders --wait

# Move table 118 to a node from `cdc cli capture list`.
cdc cli changefeed move-table -c shop -t 118 -d 5f0c2d1e-8a44-4f0b-9d57-0c6f3a7b91e2

# Split table 118 into spans of scheduler.region-count-per-span regions.
cdc cli changefeed split-table-by-region-count -c shop -t 118

# Gather its spans on one node.
cdc cli changefeed move-split-table -c shop -t 118 -d 5f0c2d1e-8a44-4f0b-9d57-0c6f3a7b91e2

# Merge the spans of table 118.
cdc cli changefeed merge-table -c shop -t 118

# Delete a changefeed. The downstream stays as it is.
cdc cli changefeed remove -c shop

# Show the nodes, and which is the owner.
cdc cli capture list

# Get a ts, as for --start-ts or --target-ts.
cdc cli tso query --pd http://pd:2379

# Show what the cluster keeps in etcd.
cdc cli unsafe show-metadata

# Resolve the locks that are over a minute old in the region that `why` names.
cdc cli unsafe resolve-lock --region 42

# Remove the hold on GC, until a changefeed next needs it.
cdc cli unsafe delete-service-gc-safepoint

# Check that the upstream can be read at its GC safe point.
cdc cli unsafe verify-gc-safepoint --pd http://pd:2379

# Delete every changefeed of the cluster `default`.
cdc cli unsafe reset --pd http://pd:2379

# Bash, with the bash-completion package, once the directory exists.
cdc completion bash > ~/.local/share/bash-completion/completions/cdc

# Fish.
cdc completion fish > ~/.config/fish/completions/cdc.fish

# Zsh, with ~/.zfunc in fpath before compinit runs.
cdc completion zsh > ~/.zfunc/_cdc

# Show the TiCDC release whose interface is followed, and Tiderace's own.
cdc version
