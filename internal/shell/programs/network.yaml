# Programs that reach other hosts or act on other systems.

curl:
  kind: read
  operands: host...
  prints: download
  options:
    host: --url -x --proxy --socks5 --socks5-hostname --socks4 --preproxy --doh-url
    write: -o --output -D --dump-header -c --cookie-jar --trace --trace-ascii --stderr --etag-save --libcurl
    dir: --output-dir
    read: -T --upload-file -K --config
    upload: -d --data --data-binary --data-ascii --data-urlencode --json -F --form -H --header --url-query
    text: >-
      -X --request -u --user -A --user-agent -e --referer -b --cookie -m --max-time --connect-timeout -w --write-out
      --retry --retry-delay --retry-max-time -r --range -C --continue-at -E --cert --key --cacert --capath --cert-type
      --data-raw --form-string --limit-rate --max-redirs --max-filesize --noproxy --proto --proto-redir --proto-default
      --oauth2-bearer --aws-sigv4 -U --proxy-user --proxy-header --interface --ciphers --tls-max -z --time-cond -y -Y
      --speed-limit --speed-time --keepalive-time --expect100-timeout --netrc-file --resolve --connect-to -Q --quote
      --unix-socket --abstract-unix-socket --request-target --mail-from --mail-rcpt --parallel-max --rate --variable
  with:
    -O --remote-name --remote-name-all: {kind: edit, writes: .}
    -K --config: {kind: edit, reaches: unknown}
    --connect-to: {tags: other-system}
    --unix-socket --abstract-unix-socket: {tags: other-system host}
    --netrc --head: {}
wget wget2:
  kind: edit
  operands: host...
  writes: .
  prints: download
  options:
    write: -O --output-document -o --output-file -a --append-output --save-cookies
    dir: -P --directory-prefix
    read: -i --input-file --post-file --body-file
    text: >-
      -t --tries -T --timeout -w --wait --waitretry -U --user-agent --header --post-data --body-data --method --user --password
      --http-user --http-password -e --execute -l --level -A --accept -R --reject -D --domains -X -I --limit-rate --referer
      --load-cookies --ca-certificate --certificate --private-key --cut-dirs --progress --read-timeout --connect-timeout
  with:
    -O --output-document --spider: {writes: none}
    -i --input-file: {reaches: unknown}
    -nc -nv -nd -nH -np: {}
aria2c axel: {kind: edit, operands: host..., writes: ., prints: download, options: {write: -o --out, dir: -d --dir, text: -x -s -n -j}}
http https xh curlie:
  operands: host upload...
  prints: download
  options: {write: -o --output, text: -a --auth -A -p --print --timeout --session --verify}
  commands: {GET POST PUT PATCH DELETE HEAD OPTIONS get post put patch delete head: {}}
lynx w3m links elinks yt-dlp youtube-dl httrack: {operands: url..., reaches: unknown, prints: download}
ab wrk hey siege oha websocat wscat: {operands: url..., reaches: unknown, options: {url: -c --connect, text: -H}}
grpcurl: {operands: host text..., style: long, options: {text: -d -H -proto -import-path -max-time -cacert -cert -key}}
nc ncat netcat telnet:
  operands: host text...
  prints: download
  options: {text: -w -p -s -i -q -W -X, host: -x --proxy, shell: -c -e --exec --sh-exec}
  with: {-l --listen -U: {operands: text...}}
socat: {operands: socket...}
ping ping6 traceroute traceroute6 tracepath mtr arping fping:
  {kind: read, operands: host..., options: {text: -c -i -W -w -s -t -I -m -p -q --report-cycles}}
dig nslookup host drill whois delv: {kind: read, operands: text..., reaches: unknown, with: {"@127.0.0.1 @localhost localhost": {reaches: none}}}
nmap masscan iperf iperf3: {operands: host..., reaches: unknown, style: long, options: {text: -p --script --top-ports -t, host: -c, write: -oN -oX -oG -oA}}
openssl:
  kind: edit
  style: long
  operands: text...
  options: {read: -in, write: -out -keyout, host: -connect -proxy -host -url}
  with: {-engine -provider: {kind: run}}
  commands: {s_client: {operands: host, prints: download}, dgst sha256 sha1 md5: {operands: read...}, version: {kind: read}}
ssh autossh mosh slogin rsh:
  operands: host text...
  style: ordered
  prints: download
  options: {text: -i -p -l -o -F -L -R -D -W -b -c -e -m -O -Q -S -w -M -B -I, host: -J, write: -E}
  with: {-G -V: {kind: read, operands: text...}}
sshpass: {operands: command, options: {text: -p -d -P, read: -f}}
ssh-copy-id ssh-keyscan ftp lftp tftp: {operands: host text..., options: {text: -i -p -o -t -T -u -e -c}, reaches: unknown}
ssh-add: {operands: text...}
scp: {kind: edit, operands: remote-read... remote-write, options: {text: -i -P -o -F -c -l -S, host: -J}, with: {-S -o: {kind: run}}}
sftp sshfs: {operands: host text..., options: {text: -i -P -p -o -F -c -l -S -B -R, read: -b, host: -J}}
mail mailx sendmail mutt msmtp swaks ngrok cloudflared smbclient ldapsearch ldapmodify snmpwalk: {tags: other-system, reaches: unknown}

psql pg_dump pg_dumpall pg_restore pg_isready pgbench createdb dropdb pgcli:
  operands: url...
  options: {host: -h --host $PGHOST, url: -d --dbname, text: -c --command -U --username -p --port -v -F -t, write: -o --output}
mysql mysqldump mysqladmin mariadb mariadb-dump mycli clickhouse-client:
  operands: url...
  options: {host: -h --host $MYSQL_HOST, text: -e --execute -u --user -P --port -D -q --query, attached: -p}
redis-cli valkey-cli redis-benchmark: {operands: text..., options: {host: -h -u, text: -p -a -n}}
mongo mongosh mongodump mongorestore mongoexport mongoimport: {operands: url..., options: {host: -h --host --uri, text: --eval -u -p}}
cqlsh: {operands: host text, options: {text: -e -u -p -k -f}}
sqlcmd: {operands: text..., options: {host: -S}}
kcat kafkacat kafka-topics kafka-topics.sh kafka-console-producer.sh kafka-console-consumer.sh: {operands: text..., options: {host: -b --bootstrap-server}}
mosquitto_pub mosquitto_sub: {operands: text..., options: {host: -h}}
nats etcdctl: {operands: text..., options: {host: -s --server --endpoints}}

docker podman nerdctl:
  tags: other-system host
  options: {text: -H --host -c --context --config -l --log-level -f --file -p -e --env -v --volume --name -t -w -u}
  commands:
    ps images version info logs inspect stats top: {tags: other-system host diagnostic}
    help: {kind: read, tags: none}
    compose: {commands: {version config: {tags: none}}}
docker-compose podman-compose buildah ctr crictl lxc incus virsh vagrant multipass minikube kind k3d k3s kubeadm colima act: {tags: other-system host}
kubectl oc:
  tags: other-system
  reaches: unknown
  options: {text: -n --namespace --context --kubeconfig --cluster --user -s --server -o --output -l --selector -c --container, read: -f --filename --from-file}
  with: {--client: {tags: none, reaches: none}}
  commands: {kustomize completion help: {tags: none, reaches: none}, exec: {operands: text...}}
helm helmfile:
  tags: other-system
  reaches: unknown
  options: {text: -n --namespace --kube-context --kubeconfig --set, read: -f --values}
  commands: {lint template create package version env completion help: {tags: none, reaches: none}}
terraform tofu terragrunt packer:
  tags: other-system
  reaches: unknown
  style: long
  with: {-version -help -v: {tags: none, reaches: none}}
  commands: {fmt validate version help graph: {tags: none, reaches: none}}
ansible ansible-playbook ansible-pull ansible-galaxy salt salt-call puppet knife chef-client fab cap kamal:
  tags: other-system
  reaches: unknown
  options: {text: --private-key --key-file -a -m -e -i}
  with: {--syntax-check: {tags: none, reaches: none}}
aws gcloud gsutil bq az azcopy doctl hcloud linode-cli oci ibmcloud aliyun scw openstack s3cmd s5cmd rclone eksctl kops:
  {tags: other-system, reaches: unknown, commands: {help version: {tags: none, reaches: none}}}
gh glab hub jira heroku fly flyctl vercel netlify wrangler firebase supabase railway render serverless sls sam cdk pulumi amplify eb cf:
  {tags: other-system, reaches: unknown, commands: {help version completion synth: {tags: none, reaches: none}}}
vault consul nomad boundary op argocd flux istioctl linkerd velero skaffold tilt stern k9s kubectx kubens talosctl rabbitmqctl:
  {tags: other-system, reaches: unknown, commands: {help completion: {tags: none, reaches: none}}}
skopeo crane oras cosign restic certbot stripe sentry-cli databricks snowsql huggingface-cli hf kaggle wandb: {tags: other-system, reaches: unknown}
