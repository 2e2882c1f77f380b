# Needs $file and $all. The input is old and new text, then both with CRLF, each ended by a NUL.
LC_ALL=C
mapfile -t -d '' texts
fail() { printf '%s was not changed: %s\n' "$file" "$1" >&2; exit 1; }

# Splits the file round the old text. It reads in blocks, since bash's matching is quadratic.
search() {
  old=$1 new=$2 count=0 rest= more=true before=() after=()
  local size=$((${#old} > 4096 ? ${#old} : 4096))
  while [[ $more == true ]]; do
    if ! IFS= read -rd '' -n "$size" block; then
      more=false
    elif ((${#block} < size)); then
      fail 'it is not a text file'
    fi
    rest+=$block
    while [[ $rest == *"$old"* ]]; do
      lead=${rest%%"$old"*}
      count=$((count + 1))
      if [[ $all == true ]]; then
        after+=("$lead$new")
        rest=${rest:${#lead}+${#old}}
      elif ((count == 1)); then
        before=("${after[@]}" "$lead$new") after=()
        rest=${rest:${#lead}+1} # a second match may overlap this one
      else
        fail 'old_text matches in more than one place; add the lines around it, or set replace_all'
      fi
    done
    if ((${#rest} > ${#old})); then
      after+=("${rest:0:${#rest}-${#old}}")
      rest=${rest:${#rest}-${#old}}
    fi
  done <"$file" || exit
}

IFS= read -rn 65536 first <"$file"
[[ $first == *$'\r' ]] && likely=2 || likely=0
search "${texts[likely]}" "${texts[likely + 1]}"
((count > 0)) || search "${texts[2 - likely]}" "${texts[3 - likely]}"
((count > 0)) || fail 'old_text was not found; read the file, and copy the text exactly, with its indentation'
printf -v rest %s "${after[@]}" "$rest"
[[ $all == true ]] || rest=${rest:${#old}-1}
printf %s "${before[@]}" "$rest" >"$file" || exit
printf 'replacements in %s: %d\n' "$file" "$count"
