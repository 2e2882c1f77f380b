# Interpreters, compilers, test runners and package managers.

python python3 python2 pypy pypy3 ipython:
  interprets: code
  operands: script
  options: {code: -c, command: -m, text: -W -X}
  with: {-m: {kind: test}, -c: {operands: read...}, -V: {kind: read}}
node nodejs tsx ts-node:
  interprets: code
  operands: script
  options: {code: -e --eval -p --print, text: -r --require --import --loader --env-file}
  with: {--test: {kind: test, tags: build, operands: read..., interprets: none}, -e --eval -p --print: {operands: read...}, -v: {kind: read}, -c --check: {kind: read}}
perl ruby:
  interprets: code
  operands: script
  options: {code: -e -E, attached: -i -M -m -F -x -C, text: -I -r}
  with: {-e -E: {operands: read...}, -i: {edits: true}}
php: {interprets: code, operands: script, options: {code: -r, text: -d -S -t -c}, with: {-S -l -v -m -i: {interprets: none}}}
lua luajit Rscript R julia elixir groovy tclsh expect osascript guile racket: {interprets: code, operands: script, options: {code: -e --eval -c}}
pwsh powershell: {interprets: code, operands: script, style: long, options: {code: -c -Command}}
sqlite3 duckdb: {operands: read text...}

gcc g++ cc c++ clang clang++ rustc gfortran ld as nvcc javac: {tags: build, style: long, options: {write: -o -d, text: -I -L -isystem -D}}
make gmake ninja just task:
  tags: build
  operands: text...
  options: {dir: -C --directory, text: -f --file}
  with: {test tests check lint vet: {kind: test}}
cmake meson bazel bazelisk buck2 scons ant sbt xcodebuild tsc tsgo webpack vite esbuild rollup turbo nx next: {tags: build}
pytest py.test unittest tox nox ctest jest vitest mocha ava tap karma rspec phpunit pest bats gotestsum ginkgo behave: {kind: test, tags: build, options: {text: -k -t -m -e -g --grep}}
eslint golangci-lint staticcheck mypy pyright flake8 pylint ruff rubocop shellcheck hadolint yamllint stylelint: {kind: test}
coverage: {commands: {report html xml json: {kind: test}, run: {operands: script, options: {command: -m, text: --source}, with: {-m: {kind: test}}}}}
gofmt goimports gofumpt: {kind: read, style: long, options: {text: -r -local}, with: {-w: {kind: edit, edits: true}}}
java kotlin scala: {style: long, options: {text: -cp -classpath, script: -jar}}
playwright cypress: {commands: {test run: {kind: test, tags: build}, install install-deps: {tags: package-install, reaches: unknown}}}
pre-commit: {commands: {autoupdate install-hooks: {tags: package-install, reaches: unknown}}}

go:
  style: long
  options: {dir: -C, url: $GOPROXY}
  commands:
    version help: {kind: read}
    env: {kind: read, operands: text..., with: {-w -u: {kind: run}}}
    build generate: {tags: build, options: {write: -o}}
    test vet: {kind: test, tags: build, operands: text..., with: {-exec -toolexec -vettool: {kind: run}}}
    fmt: {kind: edit, writes: .}
    list: {with: {-u -versions: {tags: package-install, reaches: preset:go}}}
    get: {tags: package-install, reaches: preset:go, operands: text...}
    install run: {tags: build, operands: text..., options: {text: -tags -ldflags}, with: {"*@*": {tags: package-install, reaches: preset:go}}}
    mod: {commands: {download tidy vendor: {tags: package-install, reaches: preset:go}}}

npm pnpm:
  operands: text...
  options: {text: --workspace --filter -F --loglevel --tag --cache, dir: --prefix -C --dir, url: --registry}
  with: {--offline: {reaches: none}, -v: {kind: read}}
  commands:
    install i in add ci clean-install install-test it update up upgrade dedupe fetch create dlx:
      {tags: package-install, reaches: preset:npm, operands: package...}
    init: {tags: package-install, reaches: preset:npm, bare: {tags: none, reaches: none}}
    view info show v search outdated audit ping whoami doctor: {reaches: preset:npm}
    publish unpublish deprecate dist-tag owner access token login adduser logout: {tags: publish, reaches: preset:npm}
    test t: {kind: test, tags: build}
    run run-script: {tags: build, with: {"test test:* lint check typecheck": {kind: test}}}
    build: {tags: build}
    exec x: {kind: test, operands: command, options: {shell: -c --call}, with: {"-y --yes -p --package ?*@*": {tags: package-install, reaches: preset:npm}}}
    ls list why explain root prefix: {kind: read}
yarn bun:
  operands: text...
  options: {dir: --cwd, url: --registry, code: -e --eval}
  with: {--offline: {reaches: none}, -v -e --eval: {tags: none, reaches: none}}
  bare: {tags: package-install, reaches: preset:npm}
  commands:
    install i add a upgrade up update upgrade-interactive create dlx: {tags: package-install, reaches: preset:npm, operands: package...}
    global npm: {style: transparent}
    workspace: {style: transparent named}
    info outdated audit: {reaches: preset:npm}
    publish login: {tags: publish, reaches: preset:npm}
    test: {kind: test, tags: build}
    run: {tags: build, with: {"test test:* lint check typecheck": {kind: test}}}
    build: {tags: build}
    exec x: {kind: test, operands: command}
# Without a version or a request to install, npx runs what the project already has.
npx bunx pnpx:
  kind: test
  tags: build
  operands: command
  options: {text: -p --package, shell: -c --call, url: --registry}
  with:
    "-y --yes -p --package ?*@* create-*": {kind: run, tags: package-install, reaches: preset:npm}
    --no-install --no --offline: {reaches: none}
deno:
  commands:
    run: {operands: script, interprets: code}
    test check lint: {kind: test}
    install add cache upgrade outdated: {tags: package-install, reaches: preset:npm, operands: package...}
    publish: {tags: publish, reaches: unknown}
corepack: {commands: {prepare install use up: {tags: package-install, reaches: preset:npm}}}

pip pip3:
  operands: text...
  options: {url: -i --index-url $PIP_INDEX_URL, package: --extra-index-url -f --find-links -e --editable, read: -r --requirement -c, write: -t --target --prefix -d --dest}
  with: {--no-index: {reaches: none}, -V: {kind: read}}
  commands:
    install download wheel: {tags: package-install, reaches: preset:pypi, operands: package...}
    index search: {reaches: preset:pypi}
    list: {kind: read, with: {-o --outdated -u --uptodate: {reaches: preset:pypi}}}
    show freeze check: {kind: read}
pipx: {commands: {install run upgrade upgrade-all inject reinstall: {tags: package-install, reaches: preset:pypi, operands: package...}}}
uvx pip-compile pip-sync easy_install pip-audit: {tags: package-install, reaches: preset:pypi, operands: package..., with: {--offline: {reaches: none}}}
uv poetry pipenv pdm hatch rye:
  operands: text...
  options: {dir: --directory -C, text: --project --python -p --extra --group --package --env-file --with, url: --index-url --default-index}
  with: {--offline --no-index: {reaches: none}}
  commands:
    add install sync lock update upgrade: {tags: package-install, reaches: preset:pypi, operands: package...}
    pip tool self python: {commands: {install sync compile upgrade update add run: {tags: package-install, reaches: preset:pypi, operands: package...}}}
    publish: {tags: publish, reaches: preset:pypi}
    run: {kind: test, operands: command, with: {--with: {tags: package-install, reaches: preset:pypi}}}
    build: {tags: build}
twine flit: {commands: {upload publish register: {tags: publish, reaches: preset:pypi, options: {url: --repository-url}}}}
conda mamba micromamba pixi:
  operands: text...
  options: {text: -n --name -p --prefix -c --channel}
  with: {--offline: {reaches: none}}
  commands:
    install create update upgrade search add: {tags: package-install, reaches: preset:conda}
    env: {commands: {create update: {tags: package-install, reaches: preset:conda}}}
    run: {kind: test, operands: command}

cargo:
  operands: text...
  options: {text: -p --package --manifest-path --features --config -Z, write: --target-dir --root}
  with: {--offline --frozen: {reaches: none}, +stable +nightly +beta: {}}
  commands:
    test t check c clippy bench nextest: {kind: test, tags: build}
    build b run r doc: {tags: build}
    add fetch update vendor search generate-lockfile binstall audit: {tags: package-install, reaches: preset:crates}
    install: {tags: package-install, reaches: preset:crates, options: {package: --git}}
    publish yank owner login: {tags: publish, reaches: preset:crates}
rustup nvm fnm volta pyenv rbenv asdf mise sdk ghcup tfenv:
  operands: text...
  commands:
    install update add: {tags: package-install, reaches: unknown}
    toolchain target component plugin self: {style: transparent}
gem:
  with: {--local -l: {reaches: none}}
  commands:
    install i update fetch: {tags: package-install, reaches: preset:rubygems}
    search outdated: {reaches: preset:rubygems}
    push yank owner signin: {tags: publish, reaches: preset:rubygems}
bundle bundler:
  bare: {tags: package-install, reaches: preset:rubygems}
  with: {--local -v: {reaches: none}}
  commands:
    install update add outdated cache lock: {tags: package-install, reaches: preset:rubygems}
    exec: {kind: test, operands: command}
rake rails: {with: {test spec: {kind: test, tags: build}}}
composer:
  options: {dir: -d --working-dir}
  commands:
    install i update u require create-project outdated audit self-update: {tags: package-install, reaches: preset:packagist}
    global: {style: transparent}
    test: {kind: test, tags: build}
mvn mvnw gradle gradlew:
  tags: build
  operands: text...
  style: long
  with: {-o --offline: {reaches: none}}
  commands:
    clean compile package install build: {style: transparent}
    test verify check: {kind: test, commands: {deploy publish: {kind: run, tags: publish, reaches: preset:maven}}}
    deploy publish release:perform: {tags: publish, reaches: preset:maven}
    dependency:get dependency:resolve dependency:go-offline dependency:copy-dependencies: {tags: package-install, reaches: preset:maven}
dotnet nuget:
  commands:
    test: {kind: test, tags: build}
    build publish run pack: {tags: build}
    restore install update: {tags: package-install, reaches: preset:nuget}
    add: {tags: package-install, reaches: preset:nuget, commands: {reference: {tags: none, reaches: none}}}
    push: {tags: publish, reaches: preset:nuget}
    tool nuget workload package: {style: transparent}
mix cabal stack opam luarocks cpan dart flutter swift pod conan vcpkg nimble shards zig lein rebar3 dub:
  operands: text...
  commands:
    test: {kind: test, tags: build}
    build compile: {tags: build}
    install update upgrade get add fetch resolve deps deps.get deps.update local.hex: {tags: package-install, reaches: unknown}
    publish upload hex.publish: {tags: publish, reaches: unknown}
    pub package: {style: transparent}
cpanm: {tags: package-install, reaches: unknown}
ollama: {commands: {pull push: {reaches: unknown}}}
