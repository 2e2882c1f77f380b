[[ -x .tools/compose/bin/docker-compose ]] || micromamba create -qy -p "$PWD/.tools/compose" -c conda-forge docker-compose
ln -sf compose/bin/docker-compose .tools/
