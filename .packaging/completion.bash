# shellcheck shell=bash
# Completes the commands and options that the program's own help lists, and otherwise file names.
_gpussl() {
  local word=$2 choices=
  if [ "$COMP_CWORD" = 1 ] && [[ $1 = *-mpi ]]; then
    choices="decrypt sign"
  elif [ "$COMP_CWORD" = 1 ]; then
    choices=$("$1" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p')
  elif [[ $word = -* ]]; then
    choices="--help $("$1" "${COMP_WORDS[1]}" --help | sed -n 's/^  \(--[a-z-]\+\).*/\1/p')"
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _gpussl gpussl gpussl-mpi
