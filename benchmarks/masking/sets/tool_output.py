"""Output of an agent's tools, by where it comes from."""

FORMS = [
    # Environments
    "HOME=/root\nKC_BOOTSTRAP_ADMIN_PASSWORD=<lower>\nSHLVL=1",
    "LANG=C.UTF-8\nMEILI_MASTER_KEY=<lower>\nTERM=xterm",
    "RABBITMQ_ERLANG_COOKIE=<upper20>\nRABBITMQ_NODENAME=rabbit",
    "N8N_ENCRYPTION_KEY=<mixed32>",
    "QDRANT__SERVICE__API_KEY=<snake>",
    "LITELLM_SALT_KEY=<mixed24>",
    "BW_SESSION=<base86>==",
    "OTEL_EXPORTER_OTLP_HEADERS=x-honeycomb-team=<mixed22>",
    "MC_HOST_backup=https://minio:<word>@s3.example",
    "RCLONE_CONFIG_BOX_PASS=<mixed30>",
    "AWS_SESSION_TOKEN=<base120>",
    "TF_VAR_db_password=<snake>",
    "Name                           Value\n----                           -----\n"
    "AZURE_CLIENT_SECRET            <mixed34>",
    "GOOGLE_MAPS_KEY: <alpha24>\nNODE_ENV: production",
    "WALLET_SEED='<phrase>'",
    "DB_DSN=shop:<lower>@db.example:3306/shop",
    # Settings
    "[backup]\ntype = b2\naccount = 0012ab\nkey = <mixed31>",
    "[pypi]\nusername = ops\npassword = <snake>",
    "account work\nhost smtp.example\nuser ops\npassword <lower>\n",
    'set imap_pass = "<pw>"',
    "[smtp.example]:587 ops@mail.example:<word>",
    "userlist ops\n  user admin insecure-password <word>",
    "    stats auth admin:<word>",
    "rocommunity <word> 10.0.0.0/8",
    "snmp-server community <word> RO",
    "username admin privilege 15 secret 0 <word>",
    "enable secret <word>",
    '10.0.0.1 10.0.0.2 : PSK "<mixed20>"',
    "wpa_passphrase=<lower>\nwpa_key_mgmt=WPA-PSK",
    "//nas/share /mnt/nas cifs username=ops,password=<lower>,uid=1000 0 0",
    'proxy_set_header X-Internal-Token "<hex32>";',
    'key "rndc-key" {\n  algorithm hmac-sha256;\n  secret "<base43>=";\n};',
    "user worker on ><word> ~* +@all",
    'encrypt = "<base43>="\ndatacenter = "dc1"',
    '<user username="tomcat" password="<lower>" roles="manager-gui"/>',
    "<Password><![CDATA[<word>]]></Password>",
    '<wsse:Password Type="PasswordText"><word></wsse:Password>',
    "signingConfigs {\n  release {\n    storePassword '<lower>'\n  }\n}",
    "basic_auth_users:\n  ops: $2y$10$<mixed53>",
    "receivers:\n- pagerduty_configs:\n  - routing_key: <hex32>",
    "kind: Secret\nmetadata:\n  name: shop\ndata:\n  database: <base24>\ntype: Opaque",
    "chpasswd:\n  list: |\n    root:<word>\n  expire: false",
    'config :shop, Shop.Repo,\n  password: "<lower>",\n  pool_size: 10',
    "web1 ansible_host=10.0.0.5 ansible_ssh_pass=<snake> ansible_port=22",
    "rpcuser=ops\nrpcpassword=<lower>",
    "rcon.password=<digits8>\nmotd=Hello",
    "PuTTY-User-Key-File-3: ssh-ed25519\nPrivate-Lines: 1\n<base48>\nPrivate-MAC: 00",
    "-----BEGIN OpenVPN Static key V1-----\n<hex32>\n<hex32>\n-----END OpenVPN Static key V1-----",
    # Logs
    '10.0.0.7 - - [04/Mar/2031:10:00:00 +0000] "GET /login?user=ops&pwd=<lower> HTTP/1.1" 302 0',
    'level=debug msg="connecting" user=ops password=<lower> attempt=1',
    "DEBUG send: b'POST /token HTTP/1.1\\r\\nX-Vault-Token: s.<mixed24>\\r\\n\\r\\n'",
    "Using generated security password: <uuid>",
    "Please use the following password to proceed to installation:\n\n<hex32>\n\nThis may also be found at:",
    "Password for the elastic user (reset with `bin/reset -u elastic`):\n  <mixed20>\n",
    "Login with username: admin  password: <alpha16>",
    "Config{host='db', user='ops', password='<lower>', ssl=true}",
    "{Host:db Port:5432 User:ops Password:<word> SSL:false}",
    "Your verification code is <digits6>.",
    "+ export SONAR_LOGIN=<hex40>",
    "Command: USER ops\nCommand: PASS <word>\nResponse: 230 Logged in",
    "root  812  0.0  0.1 cloudflared tunnel run --token <mixed60>",
    "    Key Content            : <lower>",
    # Shell history
    "  501  kubeadm join 10.0.0.1:6443 --token <hex6>.<hex16>",
    "  502  lftp -u ops,<word> ftp.example",
    "  503  7z a -p<word> backup.7z data/",
    "  504  mc alias set local http://127.0.0.1:9000 minio <word>",
    "  505  net user ops <word> /add",
    "  506  xfreerdp /u:ops /p:<word> /v:10.0.0.9",
    "  507  mysqladmin -u root password <lower>",
    "  508  echo <mixed24> | gh auth login --with-token",
    "  509  vault kv put secret/shop password=<snake>",
    "  510  gpg --batch --passphrase <lower> -d a.gpg",
    "  511  snmpwalk -v3 -u ops -a SHA -A <word> 10.0.0.1",
    "  512  cqlsh db.example -u cassandra -p <word>",
    ": 1930000000:0;tailscale up --authkey=<mixed30>",
    '$p = ConvertTo-SecureString "<pw>" -AsPlainText -Force',
    "git remote add origin ops:<word>@git.example/team/app.git",
    "docker run -e 'ACCEPT_EULA=Y' -e 'SA_PASSWORD=<pw>' mssql",
    # Code
    'let api_key = String::from("<hex32>");',
    'var jwtKey = []byte("<snake>")',
    'private static final String DB_PASS = "<lower>";',
    'new NetworkCredential("ops", "<word>")',
    'req.SetBasicAuth("ops", "<lower>")',
    "jwt.sign(payload, '<mixed20>', { expiresIn: '1h' })",
    'app.secret_key = "<snake>"',
    'WiFi.begin("home", "<word>");',
    "$db = pg_connect('host=db user=ops password=<lower>');",
    'NSString *apiKey = @"<hex32>";',
    'db_password <- "<word>"',
    '(def config {:user "ops" :password "<lower>"})',
    'if password == "<word>":',
    "await page.fill('#password', '<word>');",
    'API_KEY = (\n    "<hex32>"\n)',
    "INSERT INTO users (name, password) VALUES ('ops', '<word>');",
    "db.createUser({user: 'ops', pwd: '<lower>', roles: []})",
    # JSON, and JSON inside JSON
    '{"SecretString": "{\\"username\\":\\"ops\\",\\"password\\":\\"<pw>\\"}"}',
    '{"body": "{\\"auth\\": {\\"refreshToken\\": \\"<mixed28>\\"}}"}',
    '{"url": "https://api.example/a?x=1\\u0026access_token=<hex32>"}',
    '{"kty": "oct", "kid": "one", "k": "<mixed32>"}',
    '{"keyName": "key1", "permissions": "FULL", "value": "<base86>=="}',
    '{"card": {"holder": "ops", "pin": "<digits6>"}}',
    '{"recovery_codes": ["<hex10>", "<hex10>"]}',
    '{"headers": [["x-api-key", "<hex32>"], ["accept", "*/*"]]}',
    # URLs
    "rtsp://admin:<lower>@10.0.0.20:554/stream1",
    "https://app.example/cb#access_token=<mixed30>&state=1",
    "https://app.example/reset-password/<hex40>",
    "https://meet.example/j/99887766?pwd=<mixed30>",
    "https://app.example/?next=postgres%3A%2F%2Fops%3A<word>%40db.example",
    "WIFI:T:WPA;S:home;P:<word>;;",
    # Prose, and other languages
    "the wifi password is <lower> if you need it",
    "I changed the root password to <lower>.",
    "use <word> as the password",
    "Benutzer: ops\nKennwort: <word>",
    "Das Passwort lautet <word>.",
    "Mot de passe : <word>",
    "La contraseña es <word>",
    "usuario=ops\nsenha=<lower>",
    "Пароль: <word>",
    "비밀번호: <word>",
    "API密钥\uff1a<hex32>",
    "パスワードは <word> です",
    "wachtwoord: <word>",
]

# Each line is tried by itself.
ORDINARY = """\
XDG_SESSION_ID=42
XDG_SESSION_TYPE=wayland
DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/1000/bus
GPG_KEY=A035C8C19219BA821ECEA86B64E628F8D684696D
XAUTHORITY=/run/user/1000/gdm/Xauthority
TOKENIZERS_PARALLELISM=false
SSH_ASKPASS=ksshaskpass
AUTH_PROVIDER=keycloak
POSTGRES_HOST_AUTH_METHOD=scram-sha-256
PASSWORD_MIN_LENGTH=12
KEYMAP=de-latin1
S3_OBJECT_KEY=reports
password_encryption = scram-sha-256
password   requisite   pam_pwquality.so retry=3
password   include     system-auth
auth       required    pam_unix.so nullok
shadow:         files
PermitRootLogin prohibit-password
ssl_certificate_key /etc/ssl/private/site.key;
proxy_pass http://backend1:8080;
fastcgi_pass unix:/run/php/php8.2-fpm.sock;
uwsgi_pass django;
existingSecret: shop-postgres
secretKeyRef: {name: shop-db, key: password}
topologyKey: kubernetes.io/hostname
automountServiceAccountToken: false
token: ${{ secrets.GITHUB_TOKEN }}
password: "{{ vault_db_password }}"
password: !secret mqtt_password
persist-credentials: false
credentials: 'same-origin',
uses: actions/checkout@8e5e7e5ab8b370d6c329ec480221332ada57f0ab
image: redis:7.2@sha256:0f8fad5bd9cb469fa16570867728950e0f8fad5bd9cb469fa16570867728950e
"left-pad": "npm:pad-left@2.1.0"
members: [user:ada@mail.example, serviceAccount:ci@proj.example]
led_pin: 13
pin: GPIO17
Failed password for invalid user admin from 10.0.0.3 port 51122 ssh2
Accepted publickey for ada from 10.0.0.3 port 51124 ssh2
FATAL:  password authentication failed for user "shop"
Access denied for user 'root'@'localhost' (using password: YES)
sudo: a password is required
[sudo] password for ada:
Your password has expired.
The password is incorrect.
The password is case-sensitive.
Enter your password to continue.
Password must contain 8 characters
The password is stored in the keychain.
Das Passwort ist falsch.
La contraseña es incorrecta.
Mot de passe : obligatoire
Пароль: неверный
密码错误
SyntaxError: Unexpected token 'export'
Unexpected token: punctuation
KeyError: 'access_token'
duplicate key value violates unique constraint "users_email_key"
print_info: EOS token        = 151645 '<|im_end|>'
tokenizer.ggml.bos_token_id u32 = 151643
prompt eval time = 812.40 ms / 446 tokens (1.82 ms per token)
llama_kv_cache: layer 12: key = q8_0
secret/shop-db created
default-token-x7k2p   kubernetes.io/service-account-token   3      41d
ok  	example/internal/auth	0.412s
Pass 1: Checking inodes, blocks, and sizes
12 passed, 1 failed in 3.20s
ada@box:~/src/auth$ git status
scp notes.txt ada@box.example:/srv/notes
ssh -i ~/.ssh/id_ed25519 -p 2222 ada@box.example
ssh -L 8080:localhost:80 ada@box.example
kubectl get secret shop-db -o yaml
openssl genrsa -out server2048.key 2048
git checkout -b fix/password-reset-v2
pass show work/email
password = form.cleaned_data["password"]
password = settings.DB_PASSWORD
password = user_input
secret = base64.b64decode(encoded)
token = lexer.next_token
api_key = provider.api_key
const password = req.body.password;
const { token, secret } = await load();
pub password: Option<String>,
Password string `json:"password"`
private String password;
password: models.CharField(max_length=128)
if password == confirmation:
headers["Authorization"] = f"Bearer {token}"
<input type="password" id="password2" autocomplete="current-password">
<li key="item-20310304">
"password_too_short": "The password is too short"
"confirmPassword": "Confirm your password"
{"token": " Paris", "logprob": -0.02}
{"key": "PROJ-1234", "summary": "Rotate the signing key"}
{"Key": "logs/2031/03/04/app.log.gz", "Size": 1024}
{"nextPageToken": null, "idempotency_key": "0f8fad5b-d9cb-469f-a165-70867728950e"}
https://docs.example/guide/api-keys#rotating-keys
https://shop.example/search?q=password+manager&page=2
https://app.example/reset-password/confirm
""".splitlines()
