foreach(folder IN ITEMS common schemes keys calls payloads commands python)
  add_subdirectory(${folder})
endforeach()
